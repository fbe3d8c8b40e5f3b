"""The commands that run a gateway or a PACS node. Heavy modules are imported only when one runs."""

import os
import tempfile
from argparse import ArgumentParser, Namespace
from importlib.metadata import entry_points
from pathlib import Path

from mvcnet.cli import Commands, add_command, command_group

_FLAGS = {
    "host": "default: 127.0.0.1; any address beyond loopback needs MVCNET_API_KEYS",
    "port": "default: 8080",
    "workers": "processes; default: 1",
    "data_dir": "the library's folder; default: ~/.local/share/mvcnet",
    "model_repository": "default: the shipped model",
    "triton": "HOST:PORT of Triton's gRPC service; default: run the model in process",
    "device": "cpu or cuda",
    "tls_cert": "a PEM file",
    "tls_key": "a PEM file",
}


def register(commands: Commands) -> None:
    """Add the commands that run a gateway or a PACS node."""
    _add_settings(add_command(commands, "serve", _serve, "run the gateway"), *_FLAGS)
    add_command(commands, "demo", _demo, "diagnose a synthetic scan through a real gateway")
    check = add_command(
        commands, "check", _check, "compare a GPU's or Triton's numbers with the CPU's", "gpu"
    )
    _add_settings(check, "model_repository", "triton", "device")
    pacs = command_group(commands, "pacs", "work with a PACS")
    node = add_command(
        pacs, "node", _node, "answer marks that a PACS sends over DIMSE with reports"
    )
    node.add_argument("config", type=Path, help="a TOML file")
    jobs = node.add_mutually_exclusive_group()
    jobs.add_argument("--list", action="store_true", help="say what became of each mark, and exit")
    jobs.add_argument("--retry", action="store_true", help="queue the failed jobs again, and exit")
    jobs.add_argument(
        "--discard", type=int, nargs="+", metavar="JOB", help="erase these failed jobs, and exit"
    )


def _add_settings(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument("--" + name.replace("_", "-"), help=_FLAGS[name])


def _apply_settings(args: Namespace) -> None:
    """Flags become variables, which worker processes inherit."""
    for name, value in vars(args).items():
        if name in _FLAGS and value is not None:
            os.environ[f"MVCNET_{name.upper()}"] = value


def _serve(args: Namespace) -> None:
    _apply_settings(args)
    serve = entry_points(group="mvcnet.api")["serve"].load()
    serve()


def _demo(_: Namespace) -> None:
    import onnxruntime  # noqa: F401 - a missing extra is named here, not in the gateway's log

    from mvcnet_client.client import Client
    from mvcnet_client.rendering import as_text
    from mvcnet_server.demo.process import running_gateway
    from mvcnet_server.demo.synthetic import NODULES, chest_zip

    with tempfile.TemporaryDirectory() as folder, running_gateway(Path(folder)) as gateway:
        print(f"Started a gateway at {gateway.url}.", flush=True)
        series = Path(folder, "synthetic.zip")
        series.write_bytes(chest_zip())
        print("Posting a synthetic chest CT. It is no patient's, and says nothing of accuracy.\n")
        with Client(gateway.url) as client:
            print(as_text(client.diagnose(series, NODULES, upload=True)))


def _check(args: Namespace) -> None:
    from mvcnet_server.inference.gpu_check import check_against_cpu
    from mvcnet_server.settings import load_settings

    _apply_settings(args)
    if load_settings().triton is None:
        os.environ.setdefault("MVCNET_DEVICE", "cuda")
    print(check_against_cpu(load_settings()))


def _node(args: Namespace) -> None:
    from mvcnet_server.pacs import node

    config = node.read_config(args.config)
    if args.list:
        node.list_jobs(config)
    elif args.retry:
        node.retry_failed(config)
    elif args.discard:
        node.discard_failed(config, set(args.discard))
    else:
        node.run(config)
