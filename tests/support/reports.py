"""Opening and checking the DICOM objects of a diagnosis."""

import io
import subprocess

import pydicom

from tests.support.services import program

IODS = {"report": "Comprehensive3DSR", "key_image": "SCImage", "segmentation": "Segmentation"}


def reports_of(diagnosis):
    return [pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in diagnosis.reports]


def assert_valid(diagnosis, folder):
    for file in diagnosis.reports:
        (path := folder / file.sop_instance_uid).write_bytes(file.to_bytes())
        checked = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True).stderr
        assert IODS[file.kind] in checked
        assert not [line for line in checked.splitlines() if line.startswith("Error")]
    dumped = subprocess.run(
        [program("dsrdump"), "+Pl", folder / diagnosis.reports[0].sop_instance_uid],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "For research only" in dumped.stdout
