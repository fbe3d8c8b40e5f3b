"""The outlines of a diagnosis as a DICOM Segmentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code as Concept

from mvcnet.geometry import Array, as_point
from mvcnet.model import Manifest
from mvcnet.reports.rasterising import voxels_inside
from mvcnet.scan import Scan
from mvcnet.schema import Lesion, LesionResult

_ABNORMAL = Concept("49755003", "SCT", "Morphologically abnormal structure")
_ARTIFICIAL_INTELLIGENCE = Concept("123110", "DCM", "Artificial Intelligence")


@dataclass(frozen=True)
class Segment:
    """An outlined lesion, with the finding and the tracking UID that the report gives it."""

    lesion: LesionResult
    finding: Concept
    tracking_uid: str


def long_string(text: str) -> str:
    """Fit text into DICOM's LO: 64 bytes, with no backslash or control character."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return printable.replace("\\", "/").encode()[:64].decode(errors="ignore")


def segmentation(
    segments: Sequence[Segment],
    manifest: Manifest,
    scan: Scan,
    completed: Callable[[Dataset], Dataset],
    identity: Mapping[str, Any],
) -> Dataset:
    """Write a binary segment for each lesion, on the scan's own images.

    `completed` prepares a source image's header, and `identity` names the new object.
    """
    drawn = _distinct(segments, scan)
    indexes = sorted({index for _, voxels in drawn for index in voxels[:, 0].tolist()})
    sources, planes = _sources(scan, indexes)
    frames = int(sources[0].get("NumberOfFrames", len(sources)))
    labels = np.zeros((frames, *scan.grid.shape[1:]), np.min_scalar_type(len(drawn)))
    for number, (_, voxels) in enumerate(drawn, 1):
        slices, rows, columns = voxels.T
        labels[[planes[index] for index in slices.tolist()], rows, columns] = number
    across_mm, down_mm, _ = scan.grid.spacing_mm
    step_mm = round(float(np.median(np.gradient(scan.grid.depths_mm)[indexes])), 6)
    return hd.seg.Segmentation(
        source_images=list(map(completed, sources)),
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=[
            _description(number, segment, manifest) for number, (segment, _) in enumerate(drawn, 1)
        ],
        pixel_measures=hd.PixelMeasuresSequence((down_mm, across_mm), step_mm, step_mm),
        manufacturer_model_name=long_string(manifest.name),
        device_serial_number=manifest.fingerprint[:12],
        content_label="LESIONS",
        content_description="For research only. No person has verified these outlines.",
        **identity,
    )


def _distinct(segments: Sequence[Segment], scan: Scan) -> list[tuple[Segment, Array]]:
    """Give each lesion its own voxels. One that was marked twice is drawn once."""
    drawn, taken = [], np.empty(0, int)
    for segment in segments:
        outline, measured = segment.lesion.outline, segment.lesion.measured
        assert outline and measured
        voxels = voxels_inside(outline, measured.volume_mm3, scan.grid)
        places = np.ravel_multi_index(tuple(voxels.T), scan.grid.shape)
        is_free = ~np.isin(places, taken)
        if is_free.mean() > 0.5:
            drawn.append((segment, voxels[is_free]))
            taken = np.union1d(taken, places)
    return drawn


def _sources(scan: Scan, indexes: Sequence[int]) -> tuple[list[Dataset], dict[int, int]]:
    """The headers of these slices, and each slice's place among their frames."""
    corners = [Lesion(center_lps_mm=as_point(scan.grid.positions_lps_mm[at])) for at in indexes]
    places = [scan.place(corner, "corner") for corner in corners]
    images = {place.sop_instance_uid: place for place in places}
    is_multi_frame = places[0].frame_number is not None
    headers = list(map(scan.image_header, images.values() if is_multi_frame else places))
    planes = [(place.frame_number or number) - 1 for number, place in enumerate(places, 1)]
    return headers, dict(zip(indexes, planes, strict=True))


def _description(number: int, segment: Segment, manifest: Manifest) -> Any:
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=long_string(segment.lesion.id),
        segmented_property_category=_ABNORMAL,
        segmented_property_type=segment.finding,
        algorithm_type="SEMIAUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            long_string(manifest.name), _ARTIFICIAL_INTELLIGENCE, manifest.fingerprint[:12]
        ),
        tracking_uid=segment.tracking_uid,
        tracking_id=segment.lesion.id,
    )
