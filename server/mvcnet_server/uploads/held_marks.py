"""The lesions that an upload's mark files give on a held scan."""

from pydantic import BaseModel, Field

from mvcnet.errors import MvcnetError
from mvcnet.marks import read_marks
from mvcnet.scan import Scan
from mvcnet.schema import Lesion, PassedOver
from mvcnet_server.uploads.held_scans import HeldScans


class PlacedMarks(BaseModel):
    """Lesions that are ready to be diagnosed, and the marks that gave none."""

    lesions: list[Lesion] = Field(default=[], description="Each as `lesions` takes it")
    passed_over: list[PassedOver] = []


def place_marks(held: HeldScans, marks_id: str, scan: Scan) -> PlacedMarks:
    """Place an upload's marks on a scan. A file that is of no use does not stop the others."""
    placed = PlacedMarks()
    with held.mark_groups(marks_id) as groups:
        scan.policy.limits.check_lesions(len(groups))
        for files in groups:
            try:
                marked = read_marks(files, policy=scan.policy).on(scan)
            except MvcnetError as error:
                more = f" and {len(files) - 1} more" if len(files) > 1 else ""
                name = files[0].name + more
                placed.passed_over.append(PassedOver(name=name, reason=error.detail))
                continue
            placed.lesions += marked.lesions
            placed.passed_over += [
                PassedOver(name=m.name, reason=m.reason) for m in marked.passed_over
            ]
            scan.policy.limits.check_lesions(len(placed.lesions))
    return placed
