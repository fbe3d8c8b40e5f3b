"""Fuzzes lesion tables in CSV, .xlsx and Parquet: python tests/fuzz/fuzz_tables.py SECONDS"""

from harness import fuzz, place_marks

# isort: split
import csv
import io
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from mvcnet.errors import MvcnetError
from mvcnet.tables import lesion_of, parse_lesion_table, scan_of

TABLES = (
    'id,scan,x_mm,y_mm,z_mm,Diameter (mm),readers\na,s,11.5,-23,41,12.125,"1,2"\n\'=b,s,1,2,3,,\n',
    "A title\n;;\nseriesuid;column;row;instance_number;frame_number\n1.2;1,5;2,250;3;1\n",
    "image_path\ti\tj\tk\tmask\tmask_label\n~/a\t1\t2\t3e0\t\t\n~/a\t\t\t\tm.nii\t2\n",
)
SHEET = "xl/worksheets/sheet1.xml"
LINES = list(csv.reader(TABLES[0].splitlines()))


def workbook():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for line in [*LINES, ["c", "s", 1.5, 2, 3, 4, True]]:
        book.active.append(line)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


MEMBERS = workbook()


def with_sheet(sheet):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in (MEMBERS | {SHEET: sheet}).items():
            archive.writestr(name, member)
    return buffer.getvalue()


def target(data):
    # A changed zip fails its checksum, so a sheet's XML is changed first and packed afterwards.
    data = with_sheet(data) if data.startswith(b"<") else data
    place_marks("a.csv", data)
    with suppress(MvcnetError):
        for row in parse_lesion_table(data, "a.csv"):
            assert len(set(row.headers.values())) == len(row.headers)
            with suppress(MvcnetError):
                lesion_of(row)
            with suppress(MvcnetError):
                scan_of(row, Path(__file__).parent)


def seeds():
    yield from (table.encode(encoding) for table in TABLES for encoding in ("utf-8", "utf-16"))
    yield from (MEMBERS[SHEET], with_sheet(MEMBERS[SHEET]))
    columns = {"scan": ["s"], "coordX": [1.5], "coordY": [2], "coordZ": ["3"], "list": [[1, 2]]}
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer, compression="none")
    yield buffer.getvalue()


if __name__ == "__main__":
    fuzz(target, list(seeds()))
