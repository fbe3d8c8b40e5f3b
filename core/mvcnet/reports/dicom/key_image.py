"""A lesion's key image: its slice with the outline, its views, and the result in words."""

import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from mvcnet.geometry import Array, Grid, Region, ViewSpec, cut_views, format_point
from mvcnet.reports.dicom.elements import grey_pixels, plain_text
from mvcnet.reports.dicom.lesions import RESEARCH_ONLY, ReportedLesion
from mvcnet.reports.dicom.series import ResultSeries
from mvcnet.reports.dicom.sides import direction_letter, side_of
from mvcnet.reports.preview import contact_sheet, grey, picture_side_mm
from mvcnet.scan.dicom.frames import Frame
from mvcnet.scan.dicom.pixels import read_stored, to_hounsfield
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import LesionResult

_SLICE_PIXELS, _DETAIL_PIXELS, _VIEW_PIXELS = 512, 228, 72
_GAP_PIXELS, _LINE_PIXELS, _FONT_PIXELS = 8, 19, 15
_WIDTH_PIXELS = _SLICE_PIXELS + _GAP_PIXELS + _DETAIL_PIXELS
_LINE_LETTERS = 96
_CROSS_MM = 3
_SPELT_OUT = str.maketrans({"\N{MULTIPLICATION SIGN}": "x", "\N{EN DASH}": "-", "ß": "ss"})


@dataclass(frozen=True)
class _Slice:
    """The slice that shows a lesion. Its points are columns and rows."""

    index: int
    values_hu: Array
    center: Array
    lines: Sequence[Array]  # the outline, or else a cross at the point


def key_image(
    lesion: ReportedLesion, region: Region, scan: DicomScan, series: ResultSeries
) -> Dataset:
    """Draw a secondary capture that shows where a lesion is and what was found."""
    result, manifest = lesion.result, series.manifest
    if result.measured:
        region = replace(region, center_lps_mm=np.array(result.measured.center_lps_mm))
    shown = _slice_of(result, region.center_lps_mm, scan)
    frame = scan.frames[shown.index]
    side = side_of(region.center_lps_mm, shown.values_hu, scan.grid, shown.index)
    place = [f"{side} side" if side else "", _image_name(frame, series.source)]
    heading = f"Lesion {lesion.name}: {', '.join(filter(None, place))}"
    size = result.summary or (f"{result.diameter_mm:g} mm" if result.diameter_mm else "")
    paragraphs = (
        f"{heading}, at LPS {format_point(result.center_lps_mm)} mm",
        size,
        lesion.outcome,
        f"{manifest.name} {manifest.fingerprint[:12]}. {manifest.description}",
        RESEARCH_ONLY,
    )
    lines = [line for paragraph in paragraphs for line in _wrapped(_in_ascii(paragraph))]
    height = _SLICE_PIXELS + 2 * _GAP_PIXELS + _LINE_PIXELS * len(lines)
    picture = Image.new("L", (_WIDTH_PIXELS, height))
    side_mm = picture_side_mm(
        result.measured.diameter_mm if result.measured else result.diameter_mm
    )
    _draw_slice(picture, shown, scan.grid, side_mm)
    views = _views(region, manifest.views.cube_side_mm(result.diameter_mm))
    picture.paste(views, (_SLICE_PIXELS + _GAP_PIXELS, _SLICE_PIXELS - views.height + 4))
    for number, line in enumerate(lines):
        picture.paste(_lettered(line), (4, _SLICE_PIXELS + _GAP_PIXELS + _LINE_PIXELS * number))
    return series.new_object(
        "key_image",
        SOPClassUID=SecondaryCaptureImageStorage,
        ImageType=["DERIVED", "SECONDARY"],
        ConversionType="WSD",
        InstanceNumber=abs(frame.number or frame.instance_number or shown.index + 1) % 20_000,
        ImageComments=f"{heading}. {size}".strip(),
        # The pictures lie in several directions, and the series holds lesions of either side.
        PatientOrientation="",
        Laterality="",
        BurnedInAnnotation="NO",
        Rows=picture.height,
        Columns=picture.width,
        **grey_pixels(bits=8),
        WindowCenter="128",
        WindowWidth="256",
        PixelData=picture.tobytes(),
    )


def _slice_of(result: LesionResult, center_lps_mm: Array, scan: DicomScan) -> _Slice:
    """Read the outlined slice that is nearest to the centre. The Region has had it fetched."""
    grid = scan.grid
    polygons = [np.array(polygon) for polygon in result.outline or ()]
    indexes = [grid.nearest_slice(polygon[0])[0] for polygon in polygons]
    nearest, _ = grid.nearest_slice(center_lps_mm)
    index = min(indexes, key=lambda found: abs(found - nearest), default=nearest)
    corner = grid.positions_lps_mm[index]
    center = (center_lps_mm - corner) @ grid.lps_to_pixel
    pairs = zip(polygons, indexes, strict=True)
    lines = [(polygon - corner) @ grid.lps_to_pixel for polygon, at in pairs if at == index]
    arms = np.diag(_CROSS_MM / np.array(grid.spacing_mm[:2]))
    cross = [np.array([center - arm, center + arm]) for arm in arms]
    whole = slice(0, grid.rows)
    ((frame, stored),) = read_stored([scan.frames[index]], lambda _: whole, scan.policy.run_native)
    return _Slice(index, to_hounsfield(frame, stored), center, lines or cross)


def _image_name(frame: Frame, source: Dataset) -> str:
    """Name a slice as a viewer does, by what it has of these numbers."""
    numbers = {
        "series": source.get("SeriesNumber"),
        "image": frame.instance_number,
        "frame": frame.number,
    }
    return ", ".join(f"{name} {n}" for name, n in numbers.items() if n not in (None, ""))


def _draw_slice(picture: Image.Image, shown: _Slice, grid: Grid, side_mm: float) -> None:
    """Draw the whole slice with a box around the lesion, and beside it that box enlarged."""
    spacing_mm = np.array(grid.spacing_mm[:2])
    size = np.array((grid.columns, grid.rows))
    field = (size * spacing_mm).max() / spacing_mm
    image = grey(shown.values_hu)
    whole = _Window(image, (size - field) / 2, field, _SLICE_PIXELS)
    extent = side_mm / spacing_mm
    detail = _Window(image, shown.center + 0.5 - extent / 2, extent, _DETAIL_PIXELS)
    box = shown.center + extent / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
    picture.paste(whole.with_lines([box, *shown.lines], halo_pixels=0))
    picture.paste(detail.with_lines(shown.lines, halo_pixels=4), (_SLICE_PIXELS + _GAP_PIXELS, 0))
    across, down = grid.pixel_steps_lps_mm
    middle, far = _SLICE_PIXELS // 2 - 5, _SLICE_PIXELS - _LINE_PIXELS
    edges = ((-across, (2, middle)), (across, (far, middle)), (-down, (middle, 0)))
    for step, place in (*edges, (down, (middle, far))):
        picture.paste(_lettered(direction_letter(step)), place)


@dataclass(frozen=True)
class _Window:
    """A part of a slice, from `corner` over `extent` in its pixels, as a square picture."""

    image: Image.Image
    corner: Array
    extent: Array
    side_pixels: int

    def with_lines(self, lines: Sequence[Array], halo_pixels: int) -> Image.Image:
        """Draw it with white lines, which a dark halo sets off from dense tissue."""
        start, end = np.floor(self.corner), np.ceil(self.corner + self.extent)
        part = self.image.crop((*start.tolist(), *end.tolist()))  # black beyond the slice
        box = (*(self.corner - start).tolist(), *(self.corner + self.extent - start).tolist())
        square = part.resize((self.side_pixels,) * 2, Image.Resampling.BICUBIC, box)
        draw = ImageDraw.Draw(square)
        for line in lines:
            points = ((line + 0.5 - self.corner) * self.side_pixels / self.extent).ravel().tolist()
            if halo_pixels:
                draw.line(points, fill=0, width=halo_pixels)
            draw.line(points, fill=255, width=max(1, halo_pixels // 2))
        return square


def _views(region: Region, side_mm: float) -> Image.Image:
    spec = ViewSpec(pixels=_VIEW_PIXELS, field_mm=side_mm)
    return contact_sheet(list(zip(spec.names, cut_views(region, spec), strict=True)), 3)


def _in_ascii(text: str) -> str:
    """The font has little else. Accents are dropped, and other scripts become question marks."""
    parted = unicodedata.normalize("NFKD", plain_text(text).translate(_SPELT_OUT))
    letters = "".join(letter for letter in parted if not unicodedata.combining(letter))
    return letters.encode("ascii", errors="replace").decode()


def _wrapped(text: str) -> list[str]:
    """Break a text into lines that fit the picture, however wide its letters are."""
    for letters in range(_LINE_LETTERS, 0, -16):
        lines = textwrap.wrap(text, letters)
        if all(_lettered(line).width + 4 <= _WIDTH_PIXELS for line in lines):
            break
    return lines


@lru_cache(maxsize=32)
def _lettered(text: str) -> Image.Image:
    """Most lines are the same on every key image, and lettering is slow."""
    font = _font()
    line = Image.new("L", (int(font.getlength(text)) + 4, _LINE_PIXELS))
    ImageDraw.Draw(line).text((2, 0), text, fill=255, font=font)
    return line


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_FONT_PIXELS)
