"""The DICOMweb route against a stand-in for the clouds' services, with a synthetic scan."""

import json
import time
from contextlib import nullcontext
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.pacs.dicomweb.peer import Patience, Peer
from mvcnet_server.settings import Pacs
from tests.support import phantoms
from tests.support.checks import refused
from tests.support.cloud_archive import CLIENT, running_cloud_archive
from tests.support.phantoms import LESION
from tests.support.reports import reports_of
from tests.support.rewriting import item, to_bytes
from tests.support.services import wait_until

IMAGES = phantoms.series(phantoms.blob("solid", 12))
FILES = list(map(to_bytes, IMAGES))
UIDS = {"study_uid": IMAGES[0].StudyInstanceUID, "series_uid": IMAGES[0].SeriesInstanceUID}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud-gateway")
    with running_cloud_archive() as archive, running_cloud_archive() as watched:
        plain = {"url": archive.url, "probe_seconds": 0}
        oauth = CLIENT | {"token_url": f"{archive.url}/token"}
        pacs = {
            "cloud": plain | {"bearer_token": "fixed-secret"},
            "aws": plain,
            "filed": plain | {"token_file": str(folder / "token")},
            "oauth": plain | {"oauth": oauth},
            "brief": plain | {"oauth": oauth},
            "stranger": plain | {"oauth": oauth | {"client_secret": "wrong-secret"}},
            "watched": {"url": watched.url, "probe_seconds": 0.2},
        }
        with running_gateway(folder, pacs=json.dumps(pacs)) as gateway:
            yield SimpleNamespace(url=gateway.url, folder=folder, archive=archive, watched=watched)
            assert "secret" not in gateway.log.read_text()


@pytest.fixture
def archive(running):
    running.archive.reset()
    for file in FILES:
        running.archive.add(file)
    return running.archive


@pytest.fixture
def ask(running):
    with Client(running.url) as client:

        def diagnose(name="cloud", **request):
            target = {} if "annotation_uid" in request else {"lesions": LESION}
            return client.diagnose_in_pacs(name, **UIDS | target | request)

        yield diagnose


def metric(gateway, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{gateway.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)


def test_a_store_whose_answer_was_lost_is_a_duplicate_and_so_stored(archive, ask):
    archive.answer("POST /studies", None)
    diagnosis = ask(store_report=True)
    assert diagnosis.not_stored is None and archive.count("POST") == 2
    assert [archive.files[f.sop_instance_uid] for f in diagnosis.reports] == [
        file.to_bytes() for file in diagnosis.reports
    ]


def test_a_refused_object_is_named_and_is_all_that_the_next_call_sends(running, archive, ask):
    archive.refused_modalities = {"SEG"}
    diagnosis = ask(store_report=True)
    assert diagnosis.lesions == ask().lesions
    assert diagnosis.not_stored.sop_instance_uids == [diagnosis.reports[2].sop_instance_uid]
    assert "1 of 3 objects: segmentation (HTTP 202, reason 43264)" in diagnosis.not_stored.detail
    assert "(HTTP 409, reason 43264)" in ask(store_report=True).not_stored.detail
    labels = {"pacs": "cloud", "outcome": "pacs_store_failed"}
    assert metric(running, "mvcnet_pacs_stores_total", **labels) >= 2
    archive.refused_modalities = set()
    assert ask(store_report=True).not_stored is None
    assert len(archive.files) == len(FILES) + 3


@pytest.mark.parametrize(
    ("status", "headers", "code"),
    [
        (403, {}, "pacs_refused"),
        (409, {}, "pacs_store_failed"),
        (500, {}, "pacs_store_failed"),
        (503, {"Retry-After": "600"}, "pacs_busy"),
    ],
)
def test_a_failed_store_never_costs_the_diagnosis(archive, ask, status, headers, code):
    archive.answer("POST /studies", status, headers, b"<html>")
    diagnosis = ask(store_report=True)
    assert diagnosis.lesions[0].measured and diagnosis.not_stored.code == code
    assert diagnosis.not_stored.sop_instance_uids == [f.sop_instance_uid for f in diagnosis.reports]


def test_the_command_fails_when_the_report_is_not_stored(running, archive, cli):
    archive.refused_modalities = {"SEG"}
    command = ["pacs", "diagnose", "cloud", "--store-report", "--server", running.url]
    command += ["--study-uid", UIDS["study_uid"], "--series-uid", UIDS["series_uid"]]
    command += ["--center-lps-mm", "11.3,-23.7,41.9"]
    assert "did not store 1 of 3" in cli(*command, status=1)


def test_an_archive_that_allows_no_search_still_gets_the_report(archive, ask):
    archive.answer(r"GET .*/instances\??$", 403, times=3)
    assert ask(store_report=True).not_stored is None
    assert len(archive.files) == len(FILES) + 3


def test_a_mark_is_found_within_its_series_and_instances_come_in_one_part(archive, ask, client):
    direct = client.diagnose(IMAGES, LESION, include=["report"], upload=True)
    mark = reports_of(direct)[0]
    for number in range(101):  # so that the last is on the second page of series
        mark.SeriesInstanceUID, mark.SOPInstanceUID = f"1.2.{number}", f"1.3.{number}"
        archive.add(to_bytes(mark))
    archive.is_like_aws = True
    expected = client.diagnose(IMAGES, annotations=mark, upload=True)
    assert ask("aws", annotation_uid="1.3.100").lesions == expected.lesions
    with refused("pacs_not_found"):
        ask("aws", study_uid="1.2", annotation_uid="1.3.100")


def test_a_mark_that_names_another_patient_is_refused_unless_the_images_know_that_id(
    archive, ask, client
):
    mark = reports_of(client.diagnose(IMAGES, LESION, include=["report"], upload=True))[0]
    mark.PatientID = "OTHER"
    archive.add(to_bytes(mark))
    for image in IMAGES:
        archive.headers[image.SOPInstanceUID].PatientID = "OWN"
    with refused("mark_on_other_scan", "PatientID"):
        ask(annotation_uid=mark.SOPInstanceUID, store_report=True)
    assert archive.count("POST") == 0
    for image in IMAGES:
        archive.headers[image.SOPInstanceUID].OtherPatientIDsSequence = [item(PatientID="OTHER")]
    assert ask(annotation_uid=mark.SOPInstanceUID).lesions


def test_a_study_that_is_answered_with_nothing_is_not_found(archive, ask):
    archive.answer("/metadata", 204)
    with refused("pacs_not_found"):
        ask(study_uid="1.2")


def test_a_single_part_that_is_cut_short_is_refused(archive, ask):
    headers = {"Content-Type": "application/dicom", "Content-Length": len(FILES[12])}
    archive.answer(IMAGES[12].SOPInstanceUID, 200, headers, FILES[12][:-99], times=2)
    with refused("pacs_partial_reply"):
        ask()


def test_one_granted_token_serves_until_it_is_refused(archive, ask):
    archive.tokens = set()
    expected = ask("oauth")
    assert ask("oauth") == expected and archive.count("/token") == 1
    archive.answer(IMAGES[12].SOPInstanceUID, 401)  # it is withdrawn amid the parallel calls
    assert ask("oauth") == expected and archive.count("/token") == 2
    archive.tokens.clear()
    assert ask("oauth") == expected and archive.count("/token") == 3


def test_a_token_that_has_expired_is_never_sent(archive, ask):
    archive.tokens, archive.token_life = set(), "0"  # some services send the number as text
    ask("brief")
    sent = [proof for _, path, proof in archive.calls if path != "/token"]
    assert len(set(sent)) == len(sent) > 1


def test_a_refused_client_is_told_why_without_its_secret(running, archive, ask):
    with pytest.raises(Exception, match=r"token service .*invalid_client") as raised:
        ask("stranger")
    assert raised.value.code == "pacs_refused" and "secret" not in str(raised.value)
    assert archive.count("/studies") == 0
    assert metric(running, "mvcnet_pacs_up", pacs="stranger") == 0


def test_a_token_file_is_read_again(running, archive, ask):
    path = running.folder / "token"
    with refused("pacs_refused", "token_file cannot be read"):
        ask("filed")
    for token, saved in (("first-secret", "{}\n"), ("second-secret", "\ufeff{}\r\n")):
        archive.tokens = {token}
        path.write_text(saved.format(token))
        assert ask("filed").lesions
    path.write_text("second-secret\nX-Other: secret")
    with refused("pacs_refused", "token_file gives no token"):
        ask("filed")


@pytest.mark.parametrize(("name", "pattern"), [("cloud", "/metadata"), ("stranger", "/token")])
def test_a_redirect_takes_no_credentials_elsewhere(archive, ask, name, pattern):
    with running_cloud_archive() as other:
        archive.answer(pattern, 307, {"Location": f"{other.url}/token"})
        with refused("pacs_bad_reply", "307"):
            ask(name)
        assert other.calls == []


def test_a_busy_archive_is_asked_again(archive, ask):
    archive.answer("/metadata", 429, {"Retry-After": "0"})
    archive.answer("/instances/", 503, times=3)
    archive.answer("POST", 503, {"Retry-After": "0"})
    assert ask(store_report=True).not_stored is None and not archive.scripted


DATE = {"Date": "Sun, 06 Nov 1994 08:49:37 GMT"}


@pytest.mark.parametrize(
    ("headers", "times", "waits", "is_served"),
    [
        ({"Retry-After": "7"}, 2, [7, 7], True),
        (DATE | {"Retry-After": "Sun, 06 Nov 1994 08:49:49 GMT"}, 1, [12], True),
        (DATE | {"Retry-After": "Sun Nov  6 08:49:40 1994"}, 1, [3], True),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:49 GMT"}, 1, [0], True),
        ({"Retry-After": "soon"}, 9, [0.25, 0.5, 1, 2], False),
        ({"Retry-After": "31"}, 1, [], False),
        ({"Retry-After": "9" * 400}, 1, [], False),
    ],
)
def test_waits_are_as_long_as_asked_and_bounded(
    archive, monkeypatch, headers, times, waits, is_served
):
    waited = []
    monkeypatch.setattr(time, "sleep", waited.append)
    archive.answer("/studies", 429, headers, times=times)
    peer = Peer("The PACS", httpx.create_ssl_context(), 30)
    with nullcontext() if is_served else refused("pacs_busy", "429"):
        assert peer.send("GET", f"{archive.url}/studies", Patience(30)).status_code == 204
    assert waited == waits


def test_the_metrics_show_a_pacs_that_is_down_before_any_request_does(running):
    def is_up():
        return metric(running, "mvcnet_pacs_up", pacs="watched")

    wait_until(lambda: is_up() == 1)
    running.watched.answer("/studies", 502, times=1000)
    wait_until(lambda: is_up() == 0)
    running.watched.reset()
    wait_until(lambda: is_up() == 1)
    running.watched.shutdown()
    running.watched.server_close()
    wait_until(lambda: is_up() == 0)
    assert metric(running, "mvcnet_pacs_calls_total", pacs="watched", outcome="pacs_unreachable")


def test_two_kinds_of_credentials_are_refused():
    with pytest.raises(ValidationError, match="only one"):
        Pacs(url="http://127.0.0.1", bearer_token="a", token_file="b")
