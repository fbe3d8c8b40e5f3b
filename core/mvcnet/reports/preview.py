"""Views as pictures."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from mvcnet.geometry import PLANES, Array, Region, ViewSpec, cut_views

_WINDOW_HU = (-1000, 400)
_TILE_PIXELS, _SMALL_TILE_PIXELS = 160, 40
_CAPTION_PIXELS, _GAP_PIXELS = 16, 4
_VIEWS_A_ROW = 3


def grey(view_hu: Array) -> Image.Image:
    """Show HU as a picture, in a lung window."""
    return Image.fromarray(np.interp(view_hu, _WINDOW_HU, (0, 255)).round().astype(np.uint8))


def contact_sheet(
    tiles: Sequence[tuple[str, Array]], columns: int, size: tuple[int, int] | None = None
) -> Image.Image:
    """Captioned pictures in a grid, each enlarged to `size` if one is given."""
    width, height = size or tiles[0][1].shape[::-1]
    cell = width + _GAP_PIXELS, height + _CAPTION_PIXELS + _GAP_PIXELS
    sheet = Image.new("L", (cell[0] * columns, cell[1] * -(-len(tiles) // columns)))
    draw = ImageDraw.Draw(sheet)
    for index, (caption, view_hu) in enumerate(tiles):
        left, top = _corner(index, columns, width, height)
        draw.text((left, top - _CAPTION_PIXELS + 2), caption, fill=255)
        picture = grey(view_hu).resize((width, height), Image.Resampling.BICUBIC)
        sheet.paste(picture, (left, top))
    return sheet


def view_sheet(names: Sequence[str], views_hu: Array) -> Image.Image:
    """Lay out a lesion's views under their names, three to a row."""
    tiles = list(zip(names, views_hu, strict=True))
    return contact_sheet(tiles, min(_VIEWS_A_ROW, len(tiles)), (_TILE_PIXELS, _TILE_PIXELS))


def view_box(index: int) -> tuple[int, int, int, int]:
    """Give the left, top, right and bottom of one view on a `view_sheet`."""
    left, top = _corner(index, _VIEWS_A_ROW, _TILE_PIXELS, _TILE_PIXELS)
    return left, top, left + _TILE_PIXELS, top + _TILE_PIXELS


def _corner(index: int, columns: int, width: int, height: int) -> tuple[int, int]:
    row, column = divmod(index, columns)
    left = (width + _GAP_PIXELS) * column + _GAP_PIXELS // 2
    return left, (height + _CAPTION_PIXELS + _GAP_PIXELS) * row + _CAPTION_PIXELS


def lesion_picture(region: Region, side_mm: float | None = None) -> Image.Image:
    """The nine views at full sharpness, by default at a size that suits the lesion."""
    spec = ViewSpec(pixels=_TILE_PIXELS, field_mm=side_mm or picture_side_mm(region.diameter_mm))
    return view_sheet(spec.names, cut_views(region, spec))


def small_picture(region: Region) -> bytes:
    """The nine views as a PNG of a few kilobytes, at a pixel or so a millimetre."""
    low, high = region.grid.bounds_lps_mm()
    side_mm = min(picture_side_mm(region.diameter_mm), float((high - low).max()))
    views = cut_views(region, ViewSpec(pixels=_SMALL_TILE_PIXELS, field_mm=side_mm))
    buffer = io.BytesIO()
    grey(np.vstack(list(views))).save(buffer, "PNG", optimize=True)
    return buffer.getvalue()


def enlarged_picture(small: bytes) -> Image.Image:
    """Lay out a `small_picture` as a `lesion_picture` is laid out."""
    greys = np.asarray(Image.open(io.BytesIO(small)))
    views_hu = np.interp(greys, (0, 255), _WINDOW_HU).reshape(len(PLANES), -1, greys.shape[1])
    return view_sheet(tuple(PLANES), views_hu)


def picture_side_mm(diameter_mm: float | None) -> float:
    """The side of the picture that suits a lesion of this diameter."""
    return max(40, (diameter_mm or 0) + 20)


def png(picture: Image.Image) -> bytes:
    """Encode a picture as PNG, quickly rather than compactly."""
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
