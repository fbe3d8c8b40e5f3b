"""Diagnoses a series in a PACS from its metadata, fetching only the instances that are needed."""

import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial

from mvcnet.errors import Code, refusal
from mvcnet.marks import read_marks
from mvcnet.pipeline import Targets, diagnose
from mvcnet.reports.dicom import Filing
from mvcnet.schema import Diagnosis, PacsRequest
from mvcnet_server.pacs.dicomweb import DicomWeb
from mvcnet_server.pacs.remote_series import RemoteSeries
from mvcnet_server.service import Service
from mvcnet_server.telemetry import log, timed


def diagnose_in_pacs(service: Service, name: str, request: PacsRequest) -> Diagnosis:
    """Diagnose a series in the PACS of this name, and store the report there if asked."""
    if name not in service.settings.pacs:
        known = ", ".join(service.settings.pacs) or "none"
        raise refusal(Code.UNKNOWN_PACS, f"No PACS has that name. MVCNET_PACS names: {known}.")
    options = request
    if request.store_report:
        options = request.model_copy(update={"include": (*request.include, "report")})
    with (
        closing(DicomWeb(name, service.settings.pacs[name])) as pacs,
        tempfile.TemporaryFile(dir=service.policy.scratch_dir) as spool,
    ):
        with timed("pacs"):
            targets = _targets(service, pacs, request)
            series = RemoteSeries(pacs, request, spool)
        policy = replace(service.policy, prefetch=series.fetch_all)
        filing = Filing(filed=partial(pacs.instance_uids, request.study_uid))
        outcome = diagnose(
            service.diagnoser,
            series.files,
            targets,
            options,
            request.series_uid,
            policy,
            timed,
            filing,
        )
        if request.store_report:
            pacs.store([report.dataset for report in outcome.reports])
            log("report stored", pacs=name)
    return outcome.as_reply()


def _targets(service: Service, pacs: DicomWeb, request: PacsRequest) -> Targets:
    if request.annotation_uid is None:
        return request.lesions
    fetch = partial(pacs.instance_in_study, request.study_uid)
    first = fetch(request.annotation_uid)
    marks = read_marks(first, request.diameter_mm, service.policy)
    missing = sorted(marks.missing_segmentations)
    if missing:
        marks = read_marks([first, *map(fetch, missing)], request.diameter_mm, service.policy)
    return marks.picked(request.mark_names)
