"""Other forms and sizes of input, each beside crop-first on the same input."""

import copy
import random
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import uid

from benchmarks import baselines
from benchmarks.setting import baseline_server, prebuilt, scan_and_lesion, upload_form
from benchmarks.timing import compare
from mvcnet.schema import Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.phantoms import save
from tests.support.rewriting import multi_frame, read_all, recoded, zipped


def forms(scan: Path, lesion: Lesion, target: Path) -> Iterator[tuple[str, list[Lesion]]]:
    """Fills `target` with each form in turn."""
    images = read_all(scan)
    save(random.Random(0).sample(images, len(images)), target)
    yield "Shuffled file names", [lesion]
    save(images, target)
    shifts = np.random.default_rng(0).uniform(-50, 50, (50, 3))
    yield (
        "50 lesions",
        [Lesion(center_lps_mm=tuple(lesion.center_lps_mm + s)) for s in shifts],
    )
    for syntax in (uid.JPEGLosslessSV1, uid.JPEG2000Lossless):
        save([recoded(image, syntax) for image in images], target)
        yield syntax.keyword, [lesion]
    (target / "scan.zip").write_bytes(zipped(images, zipfile.ZIP_DEFLATED))
    yield "Deflated zip", [lesion]
    save([multi_frame(sorted(images, key=lambda image: image.ImagePositionPatient[2]))], target)
    yield "Multi-frame", [lesion]
    for name in ("scan.nii.gz", "scan.nrrd"):
        sitk.WriteImage(sitk.Cast(baselines.read(scan), sitk.sitkInt16), target / name)
        yield name, [lesion]
    for count in (750, 3000):
        for index, position in enumerate(np.linspace(0, len(images) - 1, count)):
            image, (first, last) = copy.deepcopy(images[round(position)]), (images[0], images[-1])
            depth = np.interp(
                index, (0, count - 1), (first.ImagePositionPatient[2], last.ImagePositionPatient[2])
            )
            image.ImagePositionPatient[2], image.SOPInstanceUID = (
                round(depth, 4),
                uid.generate_uid(),
            )
            image.save_as(target / f"{index:04d}.dcm")
        yield f"{count} thin slices", [lesion]


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    (target := folder / "input").mkdir()
    with (
        running_gateway(folder) as gateway,
        baseline_server(folder) as other,
        Client(gateway.url) as client,
    ):
        for name, lesions in forms(scan, lesion, target):
            body = prebuilt(upload_form(target, lesions))
            contenders = {
                "crop-first": body(f"{other}/crop-first"),
                "mvcnet, upload": body(f"{gateway.url}/v1/diagnose"),
                "mvcnet, SDK": lambda lesions=lesions: client.diagnose(target, lesions),
            }
            compare(name, contenders, rounds=3)
            shutil.rmtree(target)
            target.mkdir()
