"""What the node's page tells an operator to set up, taken from that page and run."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mvcnet_server.demo.process import free_port
from mvcnet_server.pacs.node.config import read_config
from tests.support import services
from tests.support.node_marks import documented, lesion_names
from tests.support.services import wait_until
from tests.support.stored_study import marks, stored_reports


def test_orthancs_rule_forwards_marks_over_tls_and_not_the_reports(gateway, lidc, tmp_path):
    port, (cert, key) = free_port(), map(str, services.certificate(tmp_path))
    (rule := tmp_path / "mvcnet.lua").write_text(documented("lua"))
    node = {"AET": "MVCNET", "Host": "127.0.0.1", "Port": port, "UseDicomTls": True}
    settings = {
        "LuaScripts": [str(rule)],
        "DicomModalities": {"mvcnet": node},
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": cert,
        "DicomTlsPrivateKey": key,
        "DicomTlsTrustedCertificates": cert,
    }
    tls = {"cert": "cert.pem", "key": "key.pem", "ca_file": "cert.pem"}
    (other := tmp_path / "other").mkdir()
    other_cert, other_key = services.certificate(other)
    with (
        services.orthanc(tmp_path, **settings) as orthanc,
        services.node(tmp_path, orthanc, gateway, port, tls=tls) as running,
        socket.create_connection(("127.0.0.1", port)),  # a silent caller stops no others
    ):
        assert services.echo("ORTHANC", port) != 0
        untrusted = ("--enable-tls", other_key, other_cert, "--add-cert-file", cert)
        assert services.storescu("ORTHANC", port, *untrusted, marks(lidc)[1]) != 0
        wait_until(lambda: len(running.events("handshake failed")) == 2)
        for path in (*sorted((lidc / "ct").iterdir())[45:85], marks(lidc)[1]):
            orthanc.api.post("/instances", content=path.read_bytes()).raise_for_status()
        wait_until(lambda: running.events("job done"))
        # Orthanc runs the rule on instances in turn, so the reports have had theirs before this.
        orthanc.api.post("/instances", content=marks(lidc)[0].read_bytes()).raise_for_status()
        wait_until(lambda: len(running.events("job done")) == 2)
        assert len(orthanc.api.get("/jobs").json()) == 2
        assert [event["counts"] for event in running.events("instances received")] == [
            {"mark": 1}
        ] * 2
        report, _, _ = stored_reports(orthanc)
        assert len(lesion_names(report)) == 1


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    command = Path(sys.executable).with_name("mvcnet")
    unit = tmp_path / "mvcnet-node.service"
    unit.write_text(documented("ini").replace("/opt/mvcnet/bin/mvcnet", str(command)))
    verify = [services.program("systemd-analyze"), "verify", unit]
    found = subprocess.run(verify, capture_output=True, text=True)
    assert found.returncode == 0 and unit.name not in found.stderr, found.stderr


def test_the_first_example_is_a_valid_file(tmp_path):
    (path := tmp_path / "node.toml").write_text(documented("toml"))
    config = read_config(path)
    assert (config.pacs.port, config.status_host) == (4242, "127.0.0.1")
    path.write_text("\ufeff" + documented("toml").replace('"get"', '"GET"'), newline="\r\n")
    assert read_config(path) == config
    assert config.data_dir == tmp_path / "node-data" and not config.has_own_triggers
    path.write_text('data_dir = "~/queue"\n' + documented("toml"))
    assert read_config(path).data_dir == Path.home() / "queue"


def test_listing_makes_no_queue(cli, tmp_path):
    (path := tmp_path / "node.toml").write_text(documented("toml"))
    assert "No node has run" in cli("pacs", "node", path, "--list", status=1)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('tls = { cert = "none.pem", key = "none.pem", ca_file = "none.pem" }', "tls.cert"),
        ("status_port = {taken}", "status_port"),
        ("keep_jobs_days = nan", "keep_jobs_days"),
        ('callers = [{ ae_title = "A", host = "localhost:104" }]', "callers.0.host"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, line, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = line.replace("{taken}", str(taken.getsockname()[1]))
        pacs = f'pacs = {{ ae_title = "A", host = "127.0.0.1", port = {free_port()} }}'
        (path := tmp_path / "node.toml").write_text(f"port = {free_port()}\n{line}\n{pacs}")
        command = [sys.executable, "-m", "mvcnet", "pacs", "node", path]
        found = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert found.returncode == 1 and cause in found.stderr and "[invalid_settings]" in found.stderr
