"""Marks and odd instances for the node's tests, made from those of lidc-0003."""

import copy
import re

import pydicom
from pydicom import uid

from tests.support.manual import code_blocks
from tests.support.rewriting import item


def saved(folder, datasets):
    """Write datasets as files, and list those."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{dataset.SOPInstanceUID}.dcm" for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def as_new(dataset, **values):
    """A copy that is an instance of its own, with some values changed."""
    copied = copy.deepcopy(dataset)
    copied.update({"SOPInstanceUID": uid.generate_uid()} | values)
    copied.file_meta.MediaStorageSOPInstanceUID = copied.SOPInstanceUID
    copied.file_meta.MediaStorageSOPClassUID = copied.SOPClassUID
    return copied


def segment(lidc, label, number="3000614", shift_mm=(0, 0, 0), series_uid=None):
    """A reader's SEG as 3D Slicer would name and code it, perhaps moved off its nodule."""
    seg = as_new(pydicom.dcmread(next(lidc.glob(f"seg/{number}*"))))
    tissue = item(CodeValue="85756007", CodingSchemeDesignator="SCT", CodeMeaning="Tissue")
    described = seg.SegmentSequence[0]
    described.SegmentLabel = label
    described.SegmentedPropertyCategoryCodeSequence = [tissue]
    described.SegmentedPropertyTypeCodeSequence = [tissue]
    for frame in seg.PerFrameFunctionalGroupsSequence:
        plane = frame.PlanePositionSequence[0]
        moved = zip(plane.ImagePositionPatient, shift_mm, strict=True)
        plane.ImagePositionPatient = [round(at + shift, 4) for at, shift in moved]
    if series_uid:
        seg.ReferencedSeriesSequence[0].SeriesInstanceUID = series_uid
    return seg


def screen_capture(image, sop_class=uid.SecondaryCaptureImageStorage):
    """A picture with no geometry that is filed in the image's series."""
    capture = as_new(image, SOPClassUID=sop_class, InstanceNumber=999)
    del capture.ImagePositionPatient, capture.ImageOrientationPatient, capture.PixelSpacing
    return capture


def documented(language):
    """The first block of this language on the node's page."""
    return next(text for found, text in code_blocks("node.md") if found == language)


def results(listing):
    """The result and the rest of each mark's line in what `--list` printed."""
    return re.findall(r"^  [\d.]+ +(reported|passed over|joined|failed) *(.*)$", listing, re.M)


def lesion_names(report):
    return [content.TextValue for content in tracking_identifiers(report)]


def tracking_identifiers(report):
    """The content items that name an SR's lesions."""
    items = (e.value for e in report.iterall() if e.keyword == "ContentSequence")
    return [
        content
        for sequence in items
        for content in sequence
        if "TextValue" in content and content.ConceptNameCodeSequence[0].CodeValue == "112039"
    ]
