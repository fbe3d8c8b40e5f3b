# docker build --target cpu .   or   --target gpu
FROM python:3.14-slim AS base
RUN useradd --uid 10001 --no-create-home mvcnet && install -d -o mvcnet -m 700 /data
ENV MVCNET_HOST=0.0.0.0 MVCNET_DATA_DIR=/data PIP_NO_CACHE_DIR=1
# On a read-only root, the commands have nowhere else for their temporary files.
ENV TMPDIR=/data
VOLUME /data
EXPOSE 8080
# It assumes the default port and no TLS; with either, give the container another check.
HEALTHCHECK --start-period=60s --timeout=10s \
  CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["mvcnet"]
CMD ["serve"]

# CUDA and cuDNN come as wheels; the host gives only the driver, of version 580 or later.
FROM base AS gpu
RUN --mount=target=/source TMPDIR=/tmp sh /source/container/install gpu
ENV MVCNET_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
RUN --mount=target=/source TMPDIR=/tmp sh /source/container/install cpu
USER 10001
