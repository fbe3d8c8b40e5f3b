"""What a caller sent to be diagnosed or stored, apart from how it travelled."""

from dataclasses import dataclass

from pydantic import Field

from mvcnet.scan import ScanFile
from mvcnet.schema import Diameter, Input, Lesion, MarkChoice, Text


class ScanChoice(MarkChoice):
    """The fields that go with the scan as a whole."""

    series_uid: Text | None = Field(default=None, description="Which series, of several")
    scan_id: Text | None = Field(default=None, description="Instead of files: a held scan")
    diameter_mm: Diameter | None = Field(default=None, description="The longest diameter")
    keep_going: bool = Field(
        default=False, description="Abstain on regions that are too small, and answer the others"
    )


@dataclass(frozen=True)
class Submission[Extras: Input]:
    """A scan with lesions or marks, or else regions; and their options or labels."""

    choice: ScanChoice
    lesions: list[Lesion]
    files: list[ScanFile]
    regions: list[ScanFile]
    annotations: list[ScanFile]
    extras: Extras
