# The gateway, Triton on a GPU, and PostgreSQL. See docs/deployment.md.
services:
  gateway:
    build: { context: ., target: cpu }
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 2m
    ports: ["127.0.0.1:8080:8080"]
    environment:
      MVCNET_API_KEYS: ${MVCNET_API_KEYS:?set it to a secret of at least 16 characters}
      MVCNET_DATABASE_URL: postgresql://mvcnet@postgres/mvcnet
      MVCNET_TRITON: triton:8001
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a secret}
    volumes: [scratch:/data]
    depends_on:
      postgres: { condition: service_healthy }
      triton: { condition: service_started }

  triton:
    image: nvcr.io/nvidia/tritonserver:26.09-py3
    command: [tritonserver, --model-repository=/models, --disable-auto-complete-config]
    restart: unless-stopped
    environment: { ORT_DISABLE_TELEMETRY: "1" }
    volumes: [./model_repository:/models:ro]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mvcnet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a secret}
    volumes: [library:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mvcnet]
      interval: 5s

volumes:
  library:
  scratch:
