"""Runs the gateway under uvicorn."""

import os
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from mvcnet.errors import Code, refusal
from mvcnet.model import read_manifest
from mvcnet_server.settings import Settings, is_loopback, load_settings
from mvcnet_server.uploads.scratch import scratch_folder

# How the workers learn of the folder that they share.
_SCRATCH_VARIABLE = "_MVCNET_SCRATCH"


def serve() -> None:
    """Run the gateway with the environment's settings, until it is stopped."""
    settings = load_settings()
    if not is_loopback(settings.host) and not settings.has_keys:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"Listening on {settings.host} would open patients' data to the network. Set "
            "MVCNET_API_KEYS to a secret of at least 16 characters.",
        )
    read_manifest(settings.model_repository)
    _check_certificates(settings)
    # uvicorn raises SIGTERM again once it has drained; this lets the scratch folder be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with scratch_folder(settings.data_dir) as scratch:
        os.environ[_SCRATCH_VARIABLE] = str(scratch)
        if settings.workers > 1:  # read when prometheus_client is imported
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(scratch)
        from mvcnet_server.api.protocol import GatewayProtocol
        from mvcnet_server.telemetry import LOG_CONFIG

        config = uvicorn.Config(
            f"{__name__}:{worker_app.__name__}",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=GatewayProtocol,
            ws="none",
            lifespan="on",
            log_config=LOG_CONFIG,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ssl_ca_certs=settings.tls_client_ca and str(settings.tls_client_ca),
            ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
        )
        with suppress(KeyboardInterrupt):
            _run(config)


def _check_certificates(settings: Settings) -> None:
    """A worker that cannot load them would be started again without end."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        if settings.tls_cert:
            context.load_cert_chain(settings.tls_cert, settings.tls_key)
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
    except OSError as error:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"MVCNET_TLS_CERT, MVCNET_TLS_KEY or MVCNET_TLS_CLIENT_CA cannot be loaded: {error}.",
        ) from error


def _run(config: uvicorn.Config) -> None:
    """Do as `uvicorn.run` does, which would end with status 0 if one of several workers failed."""
    if config.workers == 1:
        uvicorn.Server(config).run()  # it exits by itself if it cannot start
        return
    supervisor = Multiprocess(config, sockets=[config.bind_socket()])
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


def worker_app() -> Any:
    """Build the application in a worker; uvicorn calls this by name."""
    from mvcnet_server.api.app import create_app

    return create_app(load_settings(), Path(os.environ[_SCRATCH_VARIABLE]))
