"""What a diagnosis leaves on the machine, and whom it calls, as the kernel sees it."""

import os
import re
import subprocess
import sys

import pytest
import SimpleITK as sitk

from tests.support import phantoms
from tests.support.services import Missing, program

CENTER = ",".join(map(str, phantoms.CENTER))
DIAGNOSE = ["diagnose", "scan.mha", "--center-lps-mm", CENTER, "--diameter-mm", "10"]
THROUGH_A_GATEWAY = """
import os, pathlib, sys
from mvcnet.cli import main
from mvcnet_client import Client, Lesion
from mvcnet_server.demo.process import running_gateway

with running_gateway(pathlib.Path(os.environ["MVCNET_DATA_DIR"]), port=8080) as gateway:
    with Client(gateway.url) as client:
        lesion = Lesion(center_lps_mm=sys.argv[4].split(","), diameter_mm=10)
        client.diagnose("scan.mha", lesion, upload=True)
    sys.exit(main([*sys.argv[1:], "--server", gateway.url]))
"""
FOLDERS = ("HOME", "TMPDIR", *(f"XDG_{kind}_HOME" for kind in ("CACHE", "CONFIG", "DATA", "STATE")))


def traced(command, folder):
    """Run it in a network that has only loopback, and return its system calls."""
    isolated = [program("unshare"), "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        raise Missing("a network namespace needs root and iproute2")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ORT_")}
    environment |= {name: str(folder / name) for name in FOLDERS}
    environment |= {"MVCNET_DATA_DIR": str(folder / "data"), "PYTHONDONTWRITEBYTECODE": "1"}
    for name in FOLDERS:
        (folder / name).mkdir()
    calls = "connect,sendto,sendmsg,sendmmsg,openat,mkdirat,?open,?creat,?mkdir"
    strace = [program("strace"), "-f", "--seccomp-bpf", "-qq", "-e", f"trace={calls}"]
    done = subprocess.run(
        [*isolated, *strace, "-o", folder / "trace", *command],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert "Embeddings" in done.stdout, done.stderr
    return (folder / "trace").read_text().splitlines()


@pytest.mark.parametrize(
    ("start", "expected_peers"),
    [(["-m", "mvcnet"], set()), (["-c", THROUGH_A_GATEWAY], {("8080", "127.0.0.1")})],
    ids=["in process", "through a gateway"],
)
def test_a_diagnosis_writes_only_in_the_data_folder_and_calls_nobody(
    start, expected_peers, tmp_path
):
    sitk.WriteImage(phantoms.volume(), tmp_path / "scan.mha")
    calls = traced([sys.executable, *start, *DIAGNOSE], tmp_path)
    peers = set(re.findall(r'port=htons\((\d+)\).*?"([^"]+)"', "\n".join(calls)))
    writes = [call for call in calls if re.search(r"O_WRONLY|O_RDWR|O_CREAT|mkdir|creat\(", call)]
    # strace prints an interrupted call on two lines, and only the first has its path.
    written = {re.search(r'"(.*?)"', call)[1] for call in writes if "resumed>" not in call}
    outside = {path for path in written if not path.startswith(str(tmp_path / "data"))}
    assert (peers, outside - {os.devnull}) == (expected_peers, set())
    assert [path for name in FOLDERS for path in (tmp_path / name).iterdir()] == []
