"""Diagnoses a series in a PACS from its metadata, fetching only the instances that are needed."""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mvcnet.errors import Code, refusal
from mvcnet.marks import read_marks
from mvcnet.pipeline import Targets, diagnose
from mvcnet.reports.dicom import Filing, result_series_uids
from mvcnet.scan.files import ScanFile, in_memory
from mvcnet.schema import Diagnosis, PacsRequest
from mvcnet_server.pacs.dicomweb.connection import connection_to
from mvcnet_server.pacs.dicomweb.remote_series import RemoteSeries
from mvcnet_server.pacs.dicomweb.storing import ReportStore
from mvcnet_server.pacs.dicomweb.study import Study
from mvcnet_server.pacs.patients import PatientIds, other_patient, patient_ids_in
from mvcnet_server.service import Service
from mvcnet_server.telemetry import PACS_STORES, log, timed


def diagnose_in_pacs(service: Service, name: str, request: PacsRequest) -> Diagnosis:
    """Diagnose a series in the PACS of this name, and store the report there if asked."""
    if name not in service.settings.pacs:
        known = ", ".join(service.settings.pacs) or "none"
        raise refusal(Code.UNKNOWN_PACS, f"No PACS has that name. MVCNET_PACS names: {known}.")
    study = Study(connection_to(name, service.settings.pacs[name]), request.study_uid)
    store = ReportStore(study)
    options = request
    if request.store_report:
        options = request.model_copy(update={"include": (*request.include, "report")})
    with tempfile.TemporaryFile(dir=service.policy.scratch_dir) as spool:
        # While the PACS gathers the metadata, the marks are read and earlier reports are listed.
        with timed("pacs"), ThreadPoolExecutor(1) as beside:
            pending = beside.submit(RemoteSeries, study, request.series_uid, spool)
            targets, marked_patients = _targets(service, study, request)
            if "report" in options.include:
                manifest = service.diagnoser.manifest
                uids = result_series_uids(request.study_uid, request.series_uid, manifest)
                for series_uid in uids.values():
                    store.filed(series_uid)
            series = pending.result()
        misfit = other_patient(marked_patients, series.patient)
        if misfit:
            raise misfit
        policy = replace(service.policy, prefetch=series.fetch_all)
        outcome = diagnose(
            service.diagnoser,
            series.files,
            targets,
            options,
            request.series_uid,
            policy,
            timed,
            Filing(filed=store.filed),
        )
    diagnosis = outcome.as_reply()
    if request.store_report:
        with timed("pacs"):
            diagnosis.not_stored = store.store(outcome.reports)
        code = diagnosis.not_stored.code if diagnosis.not_stored else None
        PACS_STORES.labels(name, code or "stored").inc()
        log("report not stored" if code else "report stored", pacs=name, code=code)
    return diagnosis


def _targets(
    service: Service, study: Study, request: PacsRequest
) -> tuple[Targets, list[PatientIds]]:
    """Give what is to be diagnosed, and the patient that each of its files names."""
    patients = []

    def fetched(uid: str) -> ScanFile:
        data = study.mark(uid)
        patients.append(patient_ids_in(io.BytesIO(data)))
        return in_memory(uid, data)

    if request.annotation_uid is None:
        return request.lesions, []
    first = fetched(request.annotation_uid)
    marks = read_marks(first, request.diameter_mm, service.policy)
    missing = sorted(marks.missing_segmentations)
    if missing:
        marks = read_marks([first, *map(fetched, missing)], request.diameter_mm, service.policy)
    return marks.picked(request.mark_names), patients
