"""Other forms and sizes of input, each beside the lean script on the same input."""

import copy
import random
import shutil
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import uid

from benchmarks import baselines, lean
from benchmarks.setting import baseline_server, prebuilt, scan_and_lesion, upload_form
from benchmarks.timing import compare
from mvcnet.schema import Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.phantoms import save
from tests.support.rewriting import multi_frame, read_all, recoded, zipped

_ROUNDS = 5


def forms(scan: Path, lesion: Lesion, target: Path) -> Iterator[tuple[str, list[Lesion], Callable]]:
    """Fills `target` with each form in turn, and names the lean script's function for it."""
    images = read_all(scan)
    save(random.Random(0).sample(images, len(images)), target)
    yield "Shuffled file names", [lesion], lean.cut_views
    save(images, target)
    shifts = np.random.default_rng(0).uniform(-50, 50, (50, 3))
    yield (
        "50 random points",
        [Lesion(center_lps_mm=tuple(lesion.center_lps_mm + s)) for s in shifts],
        lean.cut_views,
    )
    for syntax in (uid.JPEGLosslessSV1, uid.JPEG2000Lossless):
        save([recoded(image, syntax) for image in images], target)
        yield syntax.keyword, [lesion], lean.cut_views
    (target / "scan.zip").write_bytes(zipped(images, zipfile.ZIP_DEFLATED))
    yield "Deflated zip", [lesion], lean.cut_from_zip
    save([multi_frame(sorted(images, key=lambda image: image.ImagePositionPatient[2]))], target)
    yield "Multi-frame", [lesion], lean.cut_from_multi_frame
    for name in ("scan.nii.gz", "scan.nii", "scan.nrrd"):
        sitk.WriteImage(sitk.Cast(baselines.read(scan), sitk.sitkInt16), target / name)
        yield name, [lesion], lean.cut_from_volume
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
        yield f"{count} thin slices", [lesion], lean.cut_views


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    (target := folder / "input").mkdir()
    with (
        running_gateway(folder) as gateway,
        baseline_server(folder) as other,
        Client(gateway.url) as client,
    ):
        for name, lesions, cut in forms(scan, lesion, target):
            body = prebuilt(upload_form(target, lesions))
            uploads = {
                "lean": body(f"{other}/{cut.__name__}"),
                "mvcnet": body(f"{gateway.url}/v1/diagnose"),
            }
            compare(f"{name}, uploaded", uploads, _ROUNDS)
            paths = list(target.iterdir())
            source = paths if cut is lean.cut_views else paths[0]
            on_disk = {
                "lean": partial(cut, source, [lesion.center_lps_mm for lesion in lesions]),
                "mvcnet": partial(client.diagnose, target, lesions),
            }
            compare(f"{name}, from the disk", on_disk, _ROUNDS)
            shutil.rmtree(target)
            target.mkdir()
        _with_a_mask(scan, lesion, target, client)


def _with_a_mask(scan: Path, lesion: Lesion, folder: Path, client: Client) -> None:
    image, mask = sitk.Cast(baselines.read(scan), sitk.sitkInt16), folder / "mask.nii.gz"
    sitk.WriteImage(image, volume := folder / "scan.nii.gz")
    marked = sitk.Image(image.GetSize(), sitk.sitkUInt8)
    marked.CopyInformation(image)
    marked[image.TransformPhysicalPointToIndex(lesion.center_lps_mm)] = 1
    radii = [round(lesion.diameter_mm / 2 / step) for step in image.GetSpacing()]
    sitk.WriteImage(sitk.BinaryDilate(marked, radii), mask)
    contenders = {
        "lean": lambda: lean.cut_from_volume(volume, lean.center_of_mask(mask)),
        "mvcnet": lambda: client.diagnose(volume, annotations=mask),
    }
    compare("scan.nii.gz with a mask, from the disk", contenders, _ROUNDS)
