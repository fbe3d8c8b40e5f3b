"""Diagnoses a series in a PACS from its metadata, fetching only the instances that are needed."""

import io
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial

import pydicom

from mvcnet.errors import Code, refusal
from mvcnet.marks import read_marks
from mvcnet.pipeline import Targets
from mvcnet.schema import Diagnosis, PacsRequest
from mvcnet_server.pacs.dicomweb import DicomWeb
from mvcnet_server.pacs.remote_series import RemoteSeries
from mvcnet_server.service import Service
from mvcnet_server.telemetry import log, timed


def diagnose_in_pacs(service: Service, name: str, request: PacsRequest) -> Diagnosis:
    if name not in service.settings.pacs:
        known = ", ".join(service.settings.pacs) or "none"
        raise refusal(Code.UNKNOWN_PACS, f"No PACS has that name. MVCNET_PACS names: {known}.")
    options = (
        request.model_copy(update={"include": (*request.include, "report")})
        if request.store_report
        else request
    )
    with (
        closing(DicomWeb(name, service.settings.pacs[name])) as pacs,
        tempfile.TemporaryFile(dir=service.policy.scratch_dir) as spool,
    ):
        with timed("pacs"):
            targets = _targets(service, pacs, request)
            series = RemoteSeries(pacs, request, spool)
        fetching = replace(service, policy=replace(service.policy, prefetch=series.fetch_all))
        diagnosis = fetching.diagnose_scan(series.files, targets, request.series_uid, options)
        if request.store_report:
            pacs.store([pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in diagnosis.reports])
            log("report stored", pacs=name)
    return diagnosis


def _targets(service: Service, pacs: DicomWeb, request: PacsRequest) -> Targets:
    if request.annotation_uid is None:
        return request.lesions
    fetch = partial(pacs.instance_in_study, request.study_uid)
    marks = read_marks(first := fetch(request.annotation_uid), request.diameter_mm, service.policy)
    if missing := sorted(marks.missing_segmentations):
        return read_marks([first, *map(fetch, missing)], request.diameter_mm, service.policy)
    return marks
