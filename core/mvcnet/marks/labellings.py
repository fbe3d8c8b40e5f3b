"""What the tables among annotation files say of their lesions, for a library."""

from collections.abc import Iterable, Sequence

from mvcnet.errors import MvcnetError
from mvcnet.marks.files import annotation_files
from mvcnet.marks.mark import Mark
from mvcnet.scan import Policy, ScanFile
from mvcnet.schema import Labelling
from mvcnet.tables import Row, parse_lesion_table
from mvcnet.tables.labellings import labelling_of

_MAX_TABLE_BYTES = 1 << 24


def table_labellings(
    annotations: Iterable[ScanFile], policy: Policy, names: Sequence[str]
) -> list[Labelling]:
    """Read a labelling for each row, or for those that `names` picks. None if no row has one."""
    with annotation_files(annotations, policy) as files:
        jobs = [(file.read(), file.name) for file in files if file.size <= _MAX_TABLE_BYTES]
    labellings = []
    for rows in policy.run_native(_rows_if_table, jobs) if jobs else []:
        for number, row in enumerate(rows, 1):
            mark = Mark(row.cells.get("lesion_id", str(number)))
            if not names or any(map(mark.is_called, names)):
                labellings.append(labelling_of(row))
    return labellings if any(labelling.given for labelling in labellings) else []


def _rows_if_table(data: bytes, name: str) -> list[Row]:
    try:
        return parse_lesion_table(data, name)
    except MvcnetError:  # another kind of annotation, or a fault that the reader of marks names
        return []
