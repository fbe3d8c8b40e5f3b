"""The one exception tree, and the stable code and HTTP status of every refusal.

MvcnetError
    RequestError       the request, a lesion or a table is malformed
    ScanError          the files do not give one sound CT scan
    LimitError         the input is past a stated limit
    AccessError        the key, host or origin is not accepted
    UnavailableError   the same call may work later
    PacsError          the PACS did not give or take what was asked
    SetupError         the installation, the settings or a model is at fault
"""

import sys
from enum import StrEnum
from importlib.metadata import distributions
from typing import Any, Self


class MvcnetError(Exception):
    """A refusal: `code` is stable, and `detail` names the cause and the remedy."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail

    @property
    def status(self) -> int:
        """The HTTP status with which a gateway answers it."""
        return self.code.status


class RequestError(MvcnetError):
    """The request, a lesion or a table is malformed."""


class ScanError(MvcnetError):
    """The files do not give one sound CT scan."""


class LimitError(MvcnetError):
    """The input is past a stated limit."""


class AccessError(MvcnetError):
    """The key, host or origin is not accepted."""


class UnavailableError(MvcnetError):
    """The same call may work later."""


class PacsError(MvcnetError):
    """The PACS did not give or take what was asked."""


class SetupError(MvcnetError):
    """The installation, the settings or a model is at fault."""


class Code(StrEnum):
    """A refusal's stable name, with its exception and its HTTP status. It compares as its text."""

    family: type[MvcnetError]
    status: int

    def __new__(cls, text: str, family: type[MvcnetError] = MvcnetError, status: int = 500) -> Self:
        code = str.__new__(cls, text)
        code._value_, code.family, code.status = text, family, status
        return code

    MALFORMED_BODY = "malformed_body", RequestError, 400
    NOT_FOUND = "not_found", RequestError, 404
    METHOD_NOT_ALLOWED = "method_not_allowed", RequestError, 405
    UNSUPPORTED_MEDIA_TYPE = "unsupported_media_type", RequestError, 415
    INVALID_REQUEST = "invalid_request", RequestError, 422
    INVALID_LESION = "invalid_lesion", RequestError, 422
    INVALID_TABLE = "invalid_table", RequestError, 422
    INVALID_REGION = "invalid_region", RequestError, 422
    REGION_TOO_SMALL = "region_too_small", RequestError, 422
    CENTER_OUTSIDE_SCAN = "center_outside_scan", RequestError, 422
    INVALID_MARK = "invalid_mark", RequestError, 422
    MARK_ON_OTHER_SCAN = "mark_on_other_scan", RequestError, 422
    REPORT_NEEDS_DICOM = "report_needs_dicom", RequestError, 422
    OUTPUT_EXISTS = "output_exists", RequestError, 409
    NO_SCAN = "no_scan", ScanError, 422
    NOT_CT = "not_ct", ScanError, 422
    NOT_HOUNSFIELD = "not_hounsfield", ScanError, 422
    AMBIGUOUS_SERIES = "ambiguous_series", ScanError, 422
    SERIES_NOT_FOUND = "series_not_found", ScanError, 422
    MIXED_GEOMETRY = "mixed_geometry", ScanError, 422
    INVALID_GEOMETRY = "invalid_geometry", ScanError, 422
    REPEATED_POSITIONS = "repeated_positions", ScanError, 422
    MISSING_SLICES = "missing_slices", ScanError, 422
    SINGLE_SLICE = "single_slice", ScanError, 422
    DAMAGED_FILE = "damaged_file", ScanError, 422
    UNSUPPORTED_ENCODING = "unsupported_encoding", ScanError, 422
    BODY_TOO_LARGE = "body_too_large", LimitError, 413
    TOO_MANY_FILES = "too_many_files", LimitError, 413
    UNPACKED_TOO_LARGE = "unpacked_too_large", LimitError, 413
    FRAME_TOO_LARGE = "frame_too_large", LimitError, 413
    REGION_TOO_LARGE = "region_too_large", LimitError, 413
    TOO_MANY_LESIONS = "too_many_lesions", LimitError, 422
    UNAUTHORIZED = "unauthorized", AccessError, 401
    READ_ONLY_KEY = "read_only_key", AccessError, 403
    FORBIDDEN_ORIGIN = "forbidden_origin", AccessError, 403
    FORBIDDEN_HOST = "forbidden_host", AccessError, 403
    UPLOAD_TOO_SLOW = "upload_too_slow", UnavailableError, 408
    OVERLOADED = "overloaded", UnavailableError, 503
    STORAGE_UNAVAILABLE = "storage_unavailable", UnavailableError, 503
    ENGINE_UNAVAILABLE = "engine_unavailable", UnavailableError, 503
    GATEWAY_UNREACHABLE = "gateway_unreachable", UnavailableError, 503
    UNKNOWN_PACS = "unknown_pacs", RequestError, 404
    PACS_NOT_FOUND = "pacs_not_found", PacsError, 404
    PACS_REFUSED = "pacs_refused", PacsError, 424
    PACS_EMPTY_REPLY = "pacs_empty_reply", PacsError, 424
    PACS_PAGED_REPLY = "pacs_paged_reply", PacsError, 424
    PACS_PARTIAL_REPLY = "pacs_partial_reply", PacsError, 424
    PACS_STORE_FAILED = "pacs_store_failed", PacsError, 424
    PACS_BUSY = "pacs_busy", PacsError, 424
    PACS_UNREACHABLE = "pacs_unreachable", PacsError, 502
    PACS_BAD_REPLY = "pacs_bad_reply", PacsError, 502
    PACS_TIMEOUT = "pacs_timeout", PacsError, 504
    INVALID_SETTINGS = "invalid_settings", SetupError, 500
    INVALID_MODEL = "invalid_model", SetupError, 500
    MISSING_EXTRA = "missing_extra", SetupError, 500
    INTERNAL_ERROR = "internal_error", MvcnetError, 500


def refusal(code: Code, detail: str) -> MvcnetError:
    """Build the exception of the family that `code` belongs to."""
    return code.family(code, detail)


def explain(error: Any) -> str:
    """Say which fields a pydantic or FastAPI error faults, without repeating their values."""
    reasons = []
    for problem in error.errors()[:5]:
        place, message = problem["loc"], problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing" and place and isinstance(place[-1], int):  # in a tuple
            place, message = place[:-1], "Too few values were given"
        field = ".".join(str(part) for part in place)
        reasons.append(f"{field}: {message}" if field else message)
    return "; ".join(dict.fromkeys(reasons)) + "."


def missing_extra(error: ModuleNotFoundError, extra: str) -> MvcnetError:
    """Build the refusal that says which extra installs a missing module."""
    # The cpu extra's wheels would overwrite the files of the GPU's, which have the same names.
    if any(distributions(name="onnxruntime-gpu")):
        extra = extra.replace("cpu", "gpu")
    where = "In the checkout"
    if sys.version_info >= (3, 15):  # for which ONNX Runtime has no build yet
        where += ", and with Python 3.14"
    return refusal(
        Code.MISSING_EXTRA,
        f'This needs {error.name}, which is not installed. {where}, run: pip install ".[{extra}]"',
    )
