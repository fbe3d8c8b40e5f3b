"""Synthetic masks on one synthetic series, and the same mask in each format that holds marks."""

import json
import os
import subprocess

import highdicom as hd
import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.coding import Code

from mvcnet.marks import read_marks
from mvcnet.scan import open_scan
from tests.support.phantoms import CENTER, series
from tests.support.rewriting import item
from tests.support.services import Missing, program

SPACING = np.array([0.8, 0.8, 2.0])
VOXEL_MM3 = SPACING.prod()
# 75 x 75 pixels are no whole number of bytes, so one-bit frames begin within one.
SOURCES = series(spacing=SPACING[:2], size=(75, 75))
for source in SOURCES:
    source.update(dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber"], ""))
    source.update({"PatientID": "1", "PatientName": "Synthetic^Phantom", "StudyID": "1"})
    source.update({"StudyDate": "20200101", "StudyTime": "120000", "SeriesNumber": 1})
    source.update({"SeriesDate": "20200101", "SeriesTime": "120000", "StudyDescription": ""})
ORIGIN = np.array(SOURCES[0].ImagePositionPatient, float)
POINTS = ORIGIN + np.mgrid[:75, :75, :25].T * SPACING  # slices x rows x columns x 3
NODULE = Code("27925004", "SCT", "Nodule")


def ball(offset, diameter_mm):
    return np.linalg.norm(POINTS - CENTER - offset, axis=-1) < diameter_mm / 2


def centroid(mask):
    return POINTS[mask].mean(axis=0)


def marked(source, scan=SOURCES, **options):
    with open_scan(scan) as opened:
        return read_marks(source, **options).on(opened)


def image_of(voxels):
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.SetOrigin(ORIGIN.tolist())
    image.SetSpacing(SPACING.tolist())
    return image


def mask_file(path, voxels, **fields):
    image = voxels if isinstance(voxels, sitk.Image) else image_of(voxels)
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, path)
    return path


def seg(masks, kind="BINARY", category=NODULE, finding=NODULE, **options):
    """By highdicom. `masks` maps each label to its voxels."""
    described = [
        hd.seg.SegmentDescription(number, label, category, finding, "MANUAL")
        for number, label in enumerate(masks, 1)
    ]
    pixels = np.stack(list(masks.values()), -1)
    return hd.seg.Segmentation(
        SOURCES, pixels, kind, described, hd.UID(), 2, hd.UID(), 1, "t", "t", "1", "1", **options
    )


def dcmqi_seg(folder, mask):
    codes = {"CodeValue": "27925004", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Nodule"}
    segment = {"labelID": 1, "SegmentLabel": "N", "SegmentAlgorithmType": "MANUAL"}
    segment |= {f"SegmentedProperty{part}CodeSequence": codes for part in ("Category", "Type")}
    about = {"SeriesNumber": "2", "InstanceNumber": "1", "ContentCreatorName": "t"}
    (folder / "about.json").write_text(json.dumps(about | {"segmentAttributes": [[segment]]}))
    labels = mask_file(folder / "N.nrrd", mask.astype(np.uint8))
    _run(
        f"itkimage2segimage --inputImageList {labels} --inputDICOMDirectory {folder / 'ct'}"
        f" --inputMetadata {folder / 'about.json'} --outputDICOM {folder / 'seg.dcm'}"
    )
    return folder / "seg.dcm"


def plastimatch_rtstruct(folder, mask):
    (folder / "masks").mkdir()
    mask_file(folder / "masks/N.nrrd", mask.astype(np.uint8))
    _run(
        f"plastimatch convert --input-prefix {folder / 'masks'} --referenced-ct {folder / 'ct'}"
        f" --output-dicom {folder / 'rt'}"
    )
    return folder / "rt"


def rt_utils_rtstruct(folder, mask, use_pin_hole=False):
    """It has a venv of its own, since it installs a package called `tests` that hides ours."""
    venv = os.environ.get("MVCNET_TEST_RT_UTILS")
    if not venv:
        raise Missing("MVCNET_TEST_RT_UTILS does not name a venv that has rt-utils")
    np.save(folder / "mask.npy", mask.transpose(1, 2, 0))
    script = (
        "import numpy, rt_utils\n"
        "structures = rt_utils.RTStructBuilder.create_new('ct')\n"
        f"structures.add_roi(numpy.load('mask.npy'), name='N', use_pin_hole={use_pin_hole})\n"
        "structures.save('rt.dcm')"
    )
    subprocess.run([f"{venv}/bin/python", "-c", script], cwd=folder, check=True)
    return folder / "rt.dcm"


def _run(command):
    name, *arguments = command.split()
    subprocess.run([program(name), *arguments], check=True, capture_output=True)


def ring(offset, radius_mm, count=60):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return CENTER + offset + radius_mm * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)


def rod(offset, radius_mm, heights=(-2, 0, 2)):
    return [ring(np.add(offset, (0, 0, height)), radius_mm) for height in heights]


def rtstruct(contours_of, types=None, geometry="CLOSED_PLANAR"):
    """`contours_of` maps each structure's name to its contours, and `types` to its type."""
    structures = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )
    frame_uid = SOURCES[0].FrameOfReferenceUID
    for number, (name, contours) in enumerate(contours_of.items(), 1):
        drawn = [
            item(
                ContourGeometricType=geometry if len(points) > 1 else "POINT",
                ContourData=[f"{value:.4f}" for value in np.ravel(points)],
            )
            for points in contours
        ]
        structures.StructureSetROISequence.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
        )
        structures.ROIContourSequence.append(
            item(ReferencedROINumber=number, ContourSequence=drawn)
        )
        structures.RTROIObservationsSequence.append(
            item(ReferencedROINumber=number, RTROIInterpretedType=(types or {}).get(name, ""))
        )
    return structures
