"""Where a mark lies: whether it has moved since its report, and whether its images are there."""

import hashlib

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.marks import Mark
from mvcnet.scan.dicom.scan import DicomScan


def place_digest(mark: Mark) -> str | None:
    """Digest what a mark covers. There is none for an SR's mark whose SEG is not at hand."""
    if mark.lacks_its_segment:
        return None
    place: list[object]
    if mark.voxels:
        patches = mark.voxels.patches
        place = [(p.position_lps_mm.tolist(), p.shape, p.bits.tobytes()) for p in patches]
    else:
        place = [(s.points.tolist(), s.sop_instance_uid, s.frame_number) for s in mark.shapes]
    return hashlib.sha256(repr(place).encode()).hexdigest()


def absent_images(mark: Mark, scan: DicomScan) -> MvcnetError | None:
    """Give the error for a mark of this series that was made on images which the series lacks."""
    points = [patch.position_lps_mm for patch in mark.voxels.patches] if mark.voxels else []
    points += [
        point for shape in mark.shapes if not shape.sop_instance_uid for point in shape.points
    ]
    uids = {shape.sop_instance_uid for shape in mark.shapes if shape.sop_instance_uid}
    first_mm, last_mm = scan.grid.depth_range_mm
    # A mask on a grid of its own may overhang a little. A missing slice lies twice as far out.
    slack_mm = scan.grid.spacing_mm[2] / 4
    depths_mm = [point @ scan.grid.normal for point in points]
    is_within = all(first_mm - slack_mm <= depth <= last_mm + slack_mm for depth in depths_mm)
    if is_within and all(scan.frames_named(None, uid, None) for uid in uids):
        return None
    return refusal(
        Code.PACS_NOT_FOUND,
        f"The mark reaches beyond the {len(scan.frames)} images that the PACS and the node have of "
        "its series. Send the whole series.",
    )
