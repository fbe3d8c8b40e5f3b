"""Tells from a header's words whether an image's values are CT numbers."""

import re
from functools import lru_cache

_NOT_SLICES = ("LOCALIZER", "SCREEN SAVE", "DOSE_INFO")
# Values of ImageType for perfusion and multi-energy maps (PS3.3 C.8.16.1.4 and C.8.2.1.1.1), and
# makers' short forms of them.
_MAPS = re.compile(
    r"(?<![A-Z])(R?C?B[FV]|MTT|TT[PDS]|TMAX|SUBTRACTION|STD_DEVIATION|EFF_ATOMIC_NUM"
    r"|ELECTRON_DENSITY|MAT_SPECIFIC|MAT_FRACTIONAL|VALUE_BASED)(?![A-Z])"
)
# A perfusion study's own images, and averages of them, are in HU.
_DERIVED_PERFUSION = re.compile(
    r"DERIVED.*\\PERFUSION(?!\\(NONE|MEAN|MAXIMUM|MINIMUM|FILTERED|RESAMPLED))"
)
# A slab's brightest or darkest voxels swell or hide a lesion.
_PROJECTION = re.compile(r"DERIVED.*(?<![A-Z])(MIP|MIN[ _]?IP)(?![A-Z])")
# Converters write US, unspecified, on ordinary CT, and people spell Hounsfield in many ways.
_HU_TYPES = re.compile(
    r"|US|UNSPECIFIED|HUS?|CT(NUMBER|VALUE)S?|(HU)?H[AO]?[UW]?N+[DSTZ]*F[EI]+LDS?(U|UNITS?)?(HU)?"
)


@lru_cache(maxsize=64)
def other_kind(image_type: str) -> str | None:
    """Say what an image of this ImageType is, or give None if it may be a CT slice."""
    words = image_type.upper()
    if any(word in words for word in _NOT_SLICES):
        return "a localizer or a screen capture"
    found = _MAPS.search(words)
    if found:
        return f"a derived map ({found[0]})"
    if _PROJECTION.match(words):
        return "an intensity projection (MIP)"
    return "a perfusion map" if _DERIVED_PERFUSION.match(words) else None


@lru_cache(maxsize=64)
def means_hounsfield(rescale_type: str) -> bool:
    """Say whether a RescaleType allows HU. Other types are iodine maps and the like."""
    return bool(_HU_TYPES.fullmatch(re.sub(r"[\s._()\[\]'-]", "", rescale_type.upper())))
