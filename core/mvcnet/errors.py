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

from typing import Any


class MvcnetError(Exception):
    """A refusal: `code` is stable, and `detail` names the cause and the remedy."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail

    @property
    def status(self) -> int:
        return CODES.get(self.code, _UNKNOWN)[1]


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


CODES: dict[str, tuple[type[MvcnetError], int]] = {
    "malformed_body": (RequestError, 400),
    "not_found": (RequestError, 404),
    "method_not_allowed": (RequestError, 405),
    "unsupported_media_type": (RequestError, 415),
    "invalid_request": (RequestError, 422),
    "invalid_lesion": (RequestError, 422),
    "invalid_table": (RequestError, 422),
    "invalid_region": (RequestError, 422),
    "region_too_small": (RequestError, 422),
    "center_outside_scan": (RequestError, 422),
    "invalid_mark": (RequestError, 422),
    "mark_on_other_scan": (RequestError, 422),
    "report_needs_dicom": (RequestError, 422),
    "no_scan": (ScanError, 422),
    "not_ct": (ScanError, 422),
    "not_hounsfield": (ScanError, 422),
    "ambiguous_series": (ScanError, 422),
    "series_not_found": (ScanError, 422),
    "mixed_geometry": (ScanError, 422),
    "invalid_geometry": (ScanError, 422),
    "repeated_positions": (ScanError, 422),
    "missing_slices": (ScanError, 422),
    "single_slice": (ScanError, 422),
    "damaged_file": (ScanError, 422),
    "unsupported_encoding": (ScanError, 422),
    "body_too_large": (LimitError, 413),
    "too_many_files": (LimitError, 413),
    "unpacked_too_large": (LimitError, 413),
    "frame_too_large": (LimitError, 413),
    "region_too_large": (LimitError, 413),
    "too_many_lesions": (LimitError, 422),
    "unauthorized": (AccessError, 401),
    "read_only_key": (AccessError, 403),
    "forbidden_origin": (AccessError, 403),
    "forbidden_host": (AccessError, 403),
    "upload_too_slow": (UnavailableError, 408),
    "overloaded": (UnavailableError, 503),
    "storage_unavailable": (UnavailableError, 503),
    "engine_unavailable": (UnavailableError, 503),
    "gateway_unreachable": (UnavailableError, 503),
    "unknown_pacs": (RequestError, 404),
    "pacs_not_found": (PacsError, 404),
    "pacs_refused": (PacsError, 424),
    "pacs_empty_reply": (PacsError, 424),
    "pacs_paged_reply": (PacsError, 424),
    "pacs_partial_reply": (PacsError, 424),
    "pacs_store_failed": (PacsError, 424),
    "pacs_unreachable": (PacsError, 502),
    "pacs_bad_reply": (PacsError, 502),
    "pacs_timeout": (PacsError, 504),
    "invalid_settings": (SetupError, 500),
    "invalid_model": (SetupError, 500),
    "missing_extra": (SetupError, 500),
    "internal_error": (MvcnetError, 500),
}
_UNKNOWN = (MvcnetError, 500)


def refusal(code: str, detail: str) -> MvcnetError:
    """Build the exception of the family that `code` belongs to."""
    return CODES.get(code, _UNKNOWN)[0](code, detail)


def explain(error: Any) -> str:
    """Say which fields a pydantic or FastAPI error faults, without repeating their values."""
    reasons = []
    for problem in error.errors()[:5]:
        field = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        reasons.append(f"{field}: {message}" if field else message)
    return "; ".join(reasons) + "."


def missing_extra(error: ModuleNotFoundError, extra: str) -> MvcnetError:
    return refusal(
        "missing_extra",
        f"This needs {error.name}, which is not installed. In the checkout, run: "
        f'pip install ".[{extra}]"',
    )
