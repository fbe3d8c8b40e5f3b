"""The outlines of a diagnosis as a binary DICOM Segmentation (PS3.3, A.51)."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage

from mvcnet.geometry import Array, Grid
from mvcnet.model import Manifest
from mvcnet.reports.dicom.elements import concept, decimals, grey_pixels, item, long_string
from mvcnet.reports.dicom.lesions import ReportedLesion
from mvcnet.reports.dicom.rasterising import voxels_inside
from mvcnet.reports.dicom.series import ResultSeries
from mvcnet.scan.dicom.scan import DicomScan

_ABNORMAL = concept("49755003", "SCT", "Morphologically abnormal structure")
_ARTIFICIAL_INTELLIGENCE = concept("123110", "DCM", "Artificial Intelligence")
_SOURCE_IMAGE = concept("121322", "DCM", "Source image for image processing operation")
_SEGMENTATION = concept("113076", "DCM", "Segmentation")
_YELLOW = [55705, 34181, 53456]  # in DICOM's scaled CIELab
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


def segmentation(
    lesions: Sequence[ReportedLesion], scan: DicomScan, series: ResultSeries
) -> Dataset:
    """Write a segment for each outlined lesion, on the scan's own images."""
    drawn = _distinct(lesions, scan.grid)
    slices_of = [np.unique(voxels[:, 0]).tolist() for voxels in drawn.values()]
    used = sorted({index for indexes in slices_of for index in indexes})
    frames = [
        _frame(number, index, used.index(index) + 1, scan, series)
        for number, indexes in enumerate(slices_of, 1)
        for index in indexes
    ]
    images = series.references([scan.frames[index] for index in used], "ReferencedInstanceSequence")
    # Without a frame of reference, each frame's source image places it. None is made up.
    frame_uid = series.source.get("FrameOfReferenceUID") or None
    indicator = series.source.get("PositionReferenceIndicator", "") if frame_uid else None
    organization_uid = series.uid("dimensions")
    return series.new_object(
        "segmentation",
        SOPClassUID=SegmentationStorage,
        ImageType=["DERIVED", "PRIMARY"],
        ContentLabel="LESIONS",
        ContentDescription="For research only. No person has verified these outlines.",
        ContentCreatorName="",
        FrameOfReferenceUID=frame_uid,
        PositionReferenceIndicator=indicator,
        ReferencedSeriesSequence=images,
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[
            _description(number, lesions[index], series.manifest)
            for number, index in enumerate(drawn, 1)
        ],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organization_uid)],
        DimensionIndexSequence=[
            item(
                DimensionOrganizationUID=organization_uid,
                DimensionIndexPointer=Tag(index),
                FunctionalGroupPointer=Tag(group),
            )
            for index, group in _DIMENSIONS.items()
        ],
        SharedFunctionalGroupsSequence=[_geometry(scan.grid, used)],
        PerFrameFunctionalGroupsSequence=frames,
        NumberOfFrames=len(frames),
        Rows=scan.grid.rows,
        Columns=scan.grid.columns,
        **grey_pixels(bits=1),
        LossyImageCompression="01" if series.source.get("LossyImageCompression") == "01" else "00",
        PixelData=_packed(list(drawn.values()), len(frames), scan.grid),
    )


def _distinct(lesions: Sequence[ReportedLesion], grid: Grid) -> dict[int, Array]:
    """Give each lesion, by its index, its own voxels. One that was marked twice is drawn once."""
    drawn, taken = {}, np.empty(0, int)
    for index, lesion in enumerate(lesions):
        outline, measured = lesion.result.outline, lesion.result.measured
        assert outline and measured
        voxels = voxels_inside(outline, measured.volume_mm3, grid)
        places = np.ravel_multi_index(tuple(voxels.T), grid.shape)
        is_free = ~np.isin(places, taken)
        if is_free.mean() > 0.5:
            drawn[index] = voxels[is_free]
            taken = np.union1d(taken, places)
    return drawn


def _packed(segments: Sequence[Array], frame_count: int, grid: Grid) -> bytes:
    """One bit a pixel, the lowest first, with no padding between frames (PS3.5, 8.1.1)."""
    shape = frame_count, grid.rows, grid.columns
    packed = np.zeros(-(-frame_count * grid.rows * grid.columns // 16) * 2, np.uint8)
    first_frame = 0
    for voxels in segments:
        slices, frames = np.unique(voxels[:, 0], return_inverse=True)
        bits = np.ravel_multi_index((first_frame + frames, voxels[:, 1], voxels[:, 2]), shape)
        np.bitwise_or.at(packed, bits // 8, (1 << bits % 8).astype(np.uint8))
        first_frame += len(slices)
    return packed.tobytes()


def _geometry(grid: Grid, indexes: list[int]) -> Dataset:
    across_mm, down_mm, _ = grid.spacing_mm
    cosines = grid.pixel_steps_lps_mm / [[across_mm], [down_mm]]
    step_mm = decimals([round(float(np.median(np.gradient(grid.depths_mm)[indexes])), 6)])[0]
    measures = item(
        PixelSpacing=decimals((down_mm, across_mm)),
        SliceThickness=step_mm,
        SpacingBetweenSlices=step_mm,
    )
    return item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(cosines.ravel()))],
        PixelMeasuresSequence=[measures],
    )


def _frame(number: int, index: int, rank: int, scan: DicomScan, series: ResultSeries) -> Dataset:
    """The functional groups of one segment on one slice, which has this rank among those used."""
    source = series.reference(
        scan.frames[index],
        ReferencedFrameNumber=scan.frames[index].number,
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=_SOURCE_IMAGE,
    )
    position = decimals(scan.grid.positions_lps_mm[index])
    return item(
        DerivationImageSequence=[
            item(SourceImageSequence=[source], DerivationCodeSequence=_SEGMENTATION)
        ],
        FrameContentSequence=[item(DimensionIndexValues=[number, rank])],
        PlanePositionSequence=[item(ImagePositionPatient=position)],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )


def _description(number: int, lesion: ReportedLesion, manifest: Manifest) -> Dataset:
    algorithm = item(
        AlgorithmFamilyCodeSequence=_ARTIFICIAL_INTELLIGENCE,
        AlgorithmName=long_string(manifest.name),
        AlgorithmVersion=manifest.fingerprint[:12],
    )
    return item(
        SegmentNumber=number,
        SegmentLabel=long_string(lesion.name),
        SegmentedPropertyCategoryCodeSequence=_ABNORMAL,
        SegmentedPropertyTypeCodeSequence=lesion.finding,
        AnatomicRegionSequence=lesion.finding_site,
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName=long_string(manifest.name),
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=_YELLOW,
        TrackingID=lesion.name,
        TrackingUID=lesion.tracking_uid,
    )
