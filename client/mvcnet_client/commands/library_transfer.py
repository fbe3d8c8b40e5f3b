"""Moves many lesions into the library from a table, and out of it as a table with cubes."""

import re
import reprlib
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mvcnet.errors import Code, LimitError, MvcnetError, RequestError, refusal
from mvcnet.geometry import Region
from mvcnet.pipeline import cut_rows
from mvcnet.printing import counted, printable
from mvcnet.saving import Output
from mvcnet.schema import Labelling, StoredLesion
from mvcnet.schema.library import Import, ImportedLesion
from mvcnet.tables import (
    TABLE_FILE,
    Row,
    read_lesion_table,
    stored_side_mm,
    write_cube,
    write_table,
)
from mvcnet.tables.labellings import cells_of, labelling_of, own_columns
from mvcnet.tables.own_cells import with_cells
from mvcnet_client.client import Client
from mvcnet_client.library_calls import import_regions

_ROWS_AT_ONCE = 16
_SHORT = reprlib.Repr()
_SHORT.maxstring = 80
# An export names a cube by its lesion's id. Those of format 1's libraries were numbered.
_EXPORTED_CUBE = re.compile(r"([0-9a-f]{24}|\d{6})\.mha")
_FIELD_WORDS = {"patient_key": "patient key", "lesion_id": "own id"}
_TALLY_WORDS = {
    "added": "added",
    "changed": "changed",
    "repaired": "given better voxels",
    "present": "already there",
    "left": "left as the library has them (--overwrite takes the table's word)",
    "erased": "left erased (--restore-erased adds them again)",
}


class TableImport:
    """One run of a table into the library. It says on stderr what it does not take as it is."""

    def __init__(self, client: Client, overwrite: bool, restore_erased: bool) -> None:
        self._client, self._overwrite, self._restore_erased = client, overwrite, restore_erased
        self._outcomes: dict[int, str] = {}
        self._rows: list[Row] = []
        self._labellings: dict[int, Labelling] = {}
        # By library id: the lesion as the library has it, and the rows that mark it.
        self._marked: dict[str, tuple[StoredLesion, list[int]]] = {}

    @property
    def has_failures(self) -> bool:
        """Whether a row was refused."""
        return "failed" in self._outcomes.values()

    def run(self, table: Path, scans: Path | None) -> str:
        """Import the table, going on past rows that fail, and say what became of its rows."""
        self._rows = read_lesion_table(table)
        with tqdm(total=len(self._rows), unit="lesion", disable=None, file=sys.stderr) as bar:
            for cuts in cut_rows(self._rows, scans or table.parent, stored_side_mm):
                regions = {}
                for index, cut in cuts.items():
                    try:
                        if isinstance(cut, MvcnetError):
                            raise cut
                        self._labellings[index] = labelling_of(self._rows[index])
                        regions[index] = cut.region
                    except MvcnetError as error:
                        self._note(index, "failed", error)
                # Marks of one lesion travel together, so that the gateway sees if they conflict.
                order = sorted(regions, key=lambda index: regions[index].center_lps_mm[2])
                for start in range(0, len(order), _ROWS_AT_ONCE):
                    self._send({i: regions[i] for i in sorted(order[start:][:_ROWS_AT_ONCE])})
                bar.update(len(cuts))
        for lesion, indexes in self._marked.values():
            self._settle(lesion, indexes)
        return self._tally()

    def _send(self, regions: Mapping[int, Region]) -> None:
        labellings = tuple(self._labellings[index] for index in regions)
        table = Import(labellings=labellings, restore_erased=self._restore_erased)
        try:
            imported = import_regions(self._client, list(regions.values()), table)
        except (RequestError, LimitError) as error:
            for index, region in regions.items():
                if len(regions) == 1:
                    self._note(index, "failed", error)
                else:
                    self._send({index: region})
            return
        for index, one in zip(regions, imported, strict=True):
            self._record(index, one)

    def _record(self, index: int, imported: ImportedLesion) -> None:
        self._outcomes[index] = imported.outcome
        if imported.lesion:
            _, earlier = self._marked.get(imported.lesion.id, (None, []))
            self._marked[imported.lesion.id] = imported.lesion, [*earlier, index]
        elif imported.outcome == "erased":
            self._note(index, "erased", "this lesion was erased from the library.")
        else:
            self._refuse_conflict(index, "another row")

    def _settle(self, lesion: StoredLesion, indexes: list[int]) -> None:
        """Compare a lesion with its rows, now that all of them are known."""
        wanted: dict[str, Any] = {}
        for index in indexes:
            labelling = self._labellings[index]
            rivals = [other for other in indexes if labelling.contradicts(self._labellings[other])]
            if not rivals:
                wanted = self._with_row(wanted, index, indexes[0])
            elif self._outcomes[index] != "added":
                self._refuse_conflict(index, self._rows[rivals[0]].place)
        stored = lesion.model_dump(include=set(Labelling.model_fields), exclude_none=True)
        is_new = any(self._outcomes[index] == "added" for index in indexes)
        # The later rows of a new lesion only fill its gaps.
        changes = _changes(stored, _joined(wanted, stored) if is_new else wanted)
        if not changes:
            return
        index = next(index for index in indexes if self._outcomes[index] != "failed")
        try:
            if is_new or self._overwrite:
                self._relabel(lesion, changes)
        except RequestError as error:  # the metadata has grown too large
            self._note(index, "failed", error)
            return
        if not is_new:
            outcome = "changed" if self._overwrite else "left"
            self._note(index, outcome, f"{outcome} {_differences(stored, changes)}.")

    def _with_row(self, wanted: dict[str, Any], index: int, first: int) -> dict[str, Any]:
        """Fill gaps from another row of one lesion, and say which of its cells find no room."""
        given = self._labellings[index].given
        joined = _joined(given, wanted)
        dropped = _changes(joined, given)
        if dropped:
            reason = (
                f"{self._rows[first].place} marks the same lesion. "
                f"Left {_differences(joined, dropped)}."
            )
            self._note(index, self._outcomes[index], reason)
        return joined

    def _relabel(self, lesion: StoredLesion, changes: dict[str, Any]) -> None:
        keywords = {"own_id" if name == "lesion_id" else name: v for name, v in changes.items()}
        self._client.relabel_lesion(lesion.id, **keywords)

    def _refuse_conflict(self, index: int, rival: str) -> None:
        reason = f"{rival} marks the same lesion with another label or patient. Keep one of them."
        self._note(index, "failed", reason)

    def _note(self, index: int, outcome: str, reason: str | MvcnetError) -> None:
        self._outcomes[index], row = outcome, self._rows[index]
        error = row.error(reason) if isinstance(reason, str) else row.placed(reason)
        tqdm.write(printable(error.detail), sys.stderr)

    def _tally(self) -> str:
        counts = Counter(self._outcomes.values())
        parts = [f"{counts[name]} {words}" for name, words in _TALLY_WORDS.items() if counts[name]]
        read = counted(len(self._rows), "lesion")
        lines = [f"Read {read}: {', '.join(parts) or 'none added'}."]
        abstained = sum(lesion.status == "abstained" for lesion, _ in self._marked.values())
        if abstained:
            lines.append(f"The model abstains on {abstained}, kept but not searched.")
        if counts["failed"]:
            lines.append(f"{counted(counts['failed'], 'row')} failed.")
        return "\n".join(lines)


def _joined(fields: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    """Lay one labelling's fields over another's, and its metadata key by key."""
    metadata = with_cells(fields.get("metadata", {}), newer.get("metadata", {}))
    return {**fields, **newer, "metadata": metadata}


def _changes(fields: Mapping[str, Any], newer: Mapping[str, Any]) -> dict[str, Any]:
    joined = _joined(fields, newer)
    return {name: value for name, value in joined.items() if value and value != fields.get(name)}


def _differences(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> str:
    """Name each field or column that differs, with both of its values."""
    old_cells = fields.get("metadata", {})
    triples = [
        (_FIELD_WORDS.get(name, name), fields.get(name, ""), value)
        for name, value in changes.items()
        if name != "metadata"
    ]
    triples += [
        (f"column {key}", old_cells.get(key, ""), value)
        for key, value in changes.get("metadata", {}).items()
        if value != old_cells.get(key)
    ]
    return ", ".join(
        f"the {words} {_SHORT.repr(old)} (the table has {_SHORT.repr(new)})"
        for words, old, new in triples
    )


def export_table(client: Client, folder: Path, overwrite: bool) -> int:
    """Write the library as a table with cubes, and return how many lesions it has."""
    table = Output(folder / TABLE_FILE, "library export", overwrite)
    cubes = Output(folder / "cubes", "library export", overwrite)
    _check_only_cubes(cubes.path)
    lesions = client.list_lesions()
    if not lesions:
        raise refusal(Code.NOT_FOUND, "The library holds no lesions.")
    columns, rows = own_columns(lesions), []
    with table.file() as partial, cubes.folder() as draft:
        for lesion in tqdm(lesions, disable=None, file=sys.stderr):
            region = client.get_region(lesion.id)
            place = write_cube(region, draft, lesion.id)
            written = draft / str(place["scan"])
            written.rename(draft / written.name)
            rows.append(cells_of(lesion, region.scan_hash, place, columns))
        (draft / "cubes").rmdir()
        write_table(partial, rows)
    return len(rows)


def _check_only_cubes(cubes: Path) -> None:
    """The folder is replaced whole, which must not take the user's own scans or masks along."""
    for path in sorted(cubes.glob("[!.]*")):
        if not _EXPORTED_CUBE.fullmatch(path.name):
            raise refusal(
                Code.OUTPUT_EXISTS,
                f"{path} is not from an export, and would be lost with its folder. "
                "Move it, or export to another folder.",
            )
