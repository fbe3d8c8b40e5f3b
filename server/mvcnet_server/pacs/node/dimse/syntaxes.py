"""The SOP classes and transfer syntaxes that the node asks for and prefers."""

from collections.abc import Iterable

from pydicom import uid
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext

from mvcnet.scan.dicom.codecs import COMPRESSED_SYNTAXES

SEGMENTATIONS = (uid.SegmentationStorage, uid.UID("1.2.840.10008.5.1.4.1.1.66.7"))
MARKS = (
    *SEGMENTATIONS, uid.RTStructureSetStorage, uid.EnhancedSRStorage, uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
)  # fmt: skip
RETRIEVED = (
    uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage, *SEGMENTATIONS,
)  # fmt: skip

PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_LOSSLESS = (
    *PLAIN, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.JPEGLosslessSV1,
    uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL, uid.RLELossless,
)  # fmt: skip
READABLE = tuple(dict.fromkeys((*_LOSSLESS, *COMPRESSED_SYNTAXES)))


def by_preference(syntaxes: Iterable[str], first: str | None = None) -> list[str]:
    """Keep a sender's order, but never invite it to lose detail or use what cannot be read."""

    def rank(syntax: str) -> tuple[bool, ...]:
        return syntax != first, syntax not in _LOSSLESS, syntax not in READABLE

    return sorted(syntaxes, key=rank)


def retrieval_contexts(only: str | None) -> list[PresentationContext]:
    """List the contexts in which a C-GET takes instances: the usual ones, or of one syntax."""
    if only:
        return [build_context(storage, only) for storage in RETRIEVED]
    # A context for each syntax lets the PACS send a slice as it has stored it.
    usual = [build_context(storage, list(PLAIN)) for storage in RETRIEVED]
    others = [syntax for syntax in READABLE if syntax not in PLAIN]
    return usual + [build_context(uid.CTImageStorage, syntax) for syntax in others]
