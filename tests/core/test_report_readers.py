"""dcmqi and Cornerstone3D read a report and its segmentation back to what was diagnosed."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mvcnet_client import Client
from tests.support.checks import NODULES, SOLID
from tests.support.reports import reports_of
from tests.support.services import Missing, program


@pytest.fixture(scope="module")
def saved(gateway, lidc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    with Client(gateway.url) as client:
        diagnosis = client.diagnose(lidc / "ct", [SOLID, NODULES[3]], include=["report"])
    for file in diagnosis.reports:
        (folder / file.kind).write_bytes(file.to_bytes())
    return diagnosis, folder


def run(*command, folder):
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def assert_is_the_lesion(centers_lps_mm, voxel_mm3, lesion):
    assert len(centers_lps_mm) * voxel_mm3 == pytest.approx(lesion.measured.volume_mm3, abs=1)
    np.testing.assert_allclose(np.mean(centers_lps_mm, 0), lesion.measured.center_lps_mm, atol=0.6)


def test_dcmqi_reads_the_measurements_and_attributes(saved):
    diagnosis, folder = saved
    run(program("tid1500reader"), "--inputDICOM", "report", "--outputMetadata", "sr", folder=folder)
    groups = json.loads((folder / "sr").read_text())["Measurements"]
    for lesion, group in zip(diagnosis.lesions, groups, strict=True):
        values = {
            m["quantity"]["CodeMeaning"]: float(m["value"]) for m in group["measurementItems"]
        }
        assert (group["TrackingIdentifier"], group["Finding"]["CodeValue"]) == (
            lesion.id,
            "27925004",
        )
        assert values["Volume"] == lesion.measured.volume_mm3
        assert values["Long axis"] == lesion.measured.diameter_mm
        assert values["Spiculation"] == round(lesion.attributes["spiculation"], 1)


def test_dcmqi_reads_the_segments(saved):
    diagnosis, folder = saved
    converter = program("segimage2itkimage")
    run(converter, "--inputDICOM", "segmentation", "--outputDirectory", ".", folder=folder)
    for number, lesion in enumerate(diagnosis.lesions, 1):
        mask = sitk.ReadImage(folder / f"{number}.nrrd")
        voxels = np.argwhere(sitk.GetArrayViewFromImage(mask))[:, ::-1].tolist()
        centers = list(map(mask.TransformIndexToPhysicalPoint, voxels))
        assert_is_the_lesion(centers, np.prod(mask.GetSpacing()), lesion)


def test_cornerstone_reads_the_points_and_the_segments(saved, lidc):
    diagnosis, folder = saved
    installed = os.environ.get("MVCNET_TEST_CORNERSTONE")
    if not installed:
        raise Missing(
            "MVCNET_TEST_CORNERSTONE is not set; .ci/install-cornerstone makes its folder"
        )
    paths = sorted((lidc / "ct").iterdir())[45:75]
    reader = Path(installed, "read.cjs")
    run(program("node"), reader, "report", "segmentation", "found", *paths, folder=folder)
    found = json.loads((folder / "found").read_text())
    images = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
    pixel_mm = float(images[0].PixelSpacing[0])
    segments = reports_of(diagnosis)[-1].SegmentSequence
    for lesion, point, segment in zip(diagnosis.lesions, found["points"], segments, strict=True):
        assert point["tracking_uid"] == segment.TrackingUID and lesion.suspicion in point["label"]
        np.testing.assert_allclose(point["lps_mm"][:2], lesion.center_lps_mm[:2], atol=0.01)
        assert point["lps_mm"][2] == pytest.approx(lesion.center_lps_mm[2], abs=1.25)
        centers = [
            np.add(images[index].ImagePositionPatient, (column * pixel_mm, row * pixel_mm, 0))
            for number, index, row, column in found["voxels"]
            if number == segment.SegmentNumber
        ]
        assert_is_the_lesion(centers, pixel_mm**2 * 2.5, lesion)
