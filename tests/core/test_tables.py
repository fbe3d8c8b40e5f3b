import csv
import datetime
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from mvcnet.schema import Lesion
from mvcnet.tables import lesion_of, lesion_rows, read_lesion_table, read_table, write_table
from tests.support.checks import refused

CLEAN = "lesion_id,scan,x_mm,y_mm,z_mm,diameter_mm\nné,a b,-1.5,20.125,3,12.5\n"


def as_written(row):
    return {header: row.cells.get(name, "") for name, header in row.headers.items()}


def lesions_in(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "lesions.csv").write_bytes(text.encode(encoding))
    return [lesion_of(row) for row in read_lesion_table(path)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("12.5", "12.5 mm") + "Total,,-1.5,20.125,3,12.5\n",
        "Nodules, March\n,,,\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("x_mm,y_mm,z_mm,diameter_mm", "X (mm),Y_MM,z mm,Diameter [mm]"),
        CLEAN.replace("scan,x_mm,y_mm,z_mm", "seriesuid,coordX,coordY,coordZ"),
        CLEAN.replace("-1.5,20.125,3,12.5", '"\N{MINUS SIGN}1,5","20,125",3,"12,5"'),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert lesions_in(tmp_path, text) == [
        Lesion(id="né", center_lps_mm=(-1.5, 20.125, 3), diameter_mm=12.5)
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("20.125", '"20,125"'), ("line 2", "'20,125'", "thousands")),
        (CLEAN.replace("12.5", "12,5"), ("line 2", "more cells")),
        (CLEAN.replace("12.5", "12.5 cm"), ("line 2", "diameter_mm")),
        (CLEAN.replace("12.5", "nan"), ("line 2", "'nan'")),
        (CLEAN.replace("12.5", "0"), ("line 2", "greater than 0")),
        (CLEAN.replace("x_mm,y_mm,z_mm", "x,y,z"), ("x_lps_mm or x_ras_mm",)),
        (CLEAN.replace("lesion_id", "coordX"), ("several columns",)),
        (CLEAN.splitlines()[0], ("no rows",)),
        ("", ("no column",)),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, words):
    with refused("invalid_table", *words):
        lesions_in(tmp_path, text)


def test_another_encoding_is_refused_not_guessed(tmp_path):
    with refused("invalid_table", "UTF-8"):
        lesions_in(tmp_path, CLEAN, "cp1252")


def test_luna16s_own_file(real_data):
    rows = read_lesion_table(real_data / "formats/luna16-annotations.csv")
    assert len([lesion_of(row) for row in rows]) == 1186


@pytest.mark.parametrize("text", ["=1+1", "+x", "-2+3", "@SUM(A1)"])
def test_text_stays_text_in_a_spreadsheet_and_comes_back_unchanged(tmp_path, text):
    write_table(path := tmp_path / "out.csv", [{"label": text, "x": -1.5}])
    assert list(csv.reader(path.read_text().splitlines()))[1] == ["'" + text, "-1.5"]
    assert read_table(path, ["label", "x"])[0].text("label") == text


CLEAN_LESION = Lesion(id="né", center_lps_mm=(-1.5, 20.125, 3), diameter_mm=12.5)
HEADER = CLEAN.splitlines()[0].split(",")
VALUES = ["né", "a b", -1.5, 20.125, 3, 12.5]


def rows_in(tmp_path, text):
    (tmp_path / "lesions.csv").write_text(text, encoding="utf-8")
    return read_lesion_table(tmp_path / "lesions.csv")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_its_byte_order_mark(tmp_path, encoding):
    assert lesions_in(tmp_path, "\ufeff" + CLEAN.replace(",", "\t"), encoding) == [CLEAN_LESION]


@pytest.mark.parametrize(
    "text",
    [
        'scan,x_mm,y_mm,z_mm,Readers\na,20.125,1,2,"1,2"\n',
        'scan,x_mm,y_mm,z_mm,Readers\na,20.125,1.5,2,"1,2"\n',
        "scan;x_mm;y_mm;z_mm;Readers;version\na;20,125;1,5;2;1,2;3.1\n",
    ],
)
def test_a_text_column_neither_decides_the_decimal_mark_nor_is_rewritten(tmp_path, text):
    (row,) = rows_in(tmp_path, text)
    assert (row.number("x_lps_mm"), as_written(row)["Readers"]) == (20.125, "1,2")


def test_a_text_column_does_not_make_a_thousand_a_decimal(tmp_path):
    with refused("invalid_table", "thousands"):
        lesions_in(tmp_path, 'scan,x_mm,y_mm,z_mm,readers\na,"1,250",1,2,"1,2"\n')


def test_a_row_keeps_the_users_headers_and_text(tmp_path):
    (row,) = rows_in(tmp_path, "Image,CoordX,CoordY,CoordZ,Größe (cm),#,Note\na,1,2,3,-1.50,007,\n")
    expected = {"Image": "a", "CoordX": "1", "CoordY": "2", "CoordZ": "3"}
    assert as_written(row) == expected | {"Größe (cm)": "-1.50", "#": "007", "Note": ""}
    write_table(tmp_path / "out.csv", [as_written(row)])
    assert (tmp_path / "out.csv").read_text("utf-8") == (tmp_path / "lesions.csv").read_text(
        "utf-8"
    )


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path


def test_a_workbook_with_notes_a_title_dates_and_numbers_typed_as_text(tmp_path):
    lines = [
        ["Nodules"],
        [],
        [*HEADER, "patient", "Date"],
        [*VALUES, 17.0, datetime.datetime(2020, 1, 2), "a note beside the table"],
        [],
        ["né", "a b", "-1,5", "20,1250", 3, 12.5],
    ]
    rows = read_lesion_table(workbook(tmp_path / "t.xlsx", Notes=[["x"]], Lesions=lines))
    assert [lesion_of(row) for row in rows] == [CLEAN_LESION] * 2
    assert (rows[0].text("patient_id"), as_written(rows[0])["Date"]) == ("17", "2020-01-02")
    assert rows[1].place == "t.xlsx, row 6"


def test_a_workbook_that_is_ambiguous_damaged_or_too_large(tmp_path):
    path = workbook(tmp_path / "t.xlsx", A=[HEADER, VALUES], B=[HEADER, VALUES])
    with refused("invalid_table", "'A', 'B'"):
        read_lesion_table(path)
    data = bytearray(path.read_bytes())
    entry = data.index(zipfile.stringCentralDir)
    data[entry + 24 : entry + 28] = (1 << 30).to_bytes(4, "little")  # its size when unpacked
    for content, code, words in [
        (data, "unpacked_too_large", "bytes"),
        (data[:900], "invalid_table", "damaged"),
        (b"\xd0\xcf\x11\xe0", "invalid_table", ".xls workbook"),
        (b"PAR1", "invalid_table", "Parquet"),
    ]:
        path.write_bytes(content)
        with refused(code, words):
            read_lesion_table(path)


def test_parquet_and_a_table_in_memory(tmp_path):
    columns = {name: [value] * 2 for name, value in zip(HEADER, VALUES, strict=True)}
    columns["diameter_mm"] = pyarrow.array([12.3, float("nan")], pyarrow.float32())
    table = pyarrow.table(columns | {"fold": [1.0, None], "readers": [[1, 2], []]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    for rows in (read_lesion_table(tmp_path / "t.parquet"), lesion_rows(table)):
        assert [lesion_of(row).diameter_mm for row in rows] == [12.3, None]
        assert lesion_of(rows[0]).center_lps_mm == CLEAN_LESION.center_lps_mm
    rows = read_lesion_table(tmp_path / "t.parquet")
    assert [as_written(row)["fold"] for row in rows] == ["1", ""]


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("image_path,coordX,coordY,coordZ,label\na.nii.gz,1,2,3,0\n", {"scan": "a.nii.gz"}),
        (
            "PatientID,SeriesInstanceUID,StudyDate,CoordX,CoordY,CoordZ,LesionID,AnnotationID,label\n"
            "7,1.2.3,19990102,1,2,3,1,7_1_19990102,0\n",
            {"patient_id": "7", "series_uid": "1.2.3", "lesion_id": "7_1_19990102"},
        ),
        ("scan,x_mm,y_mm,z_mm,diameter_mm\na,1,2,3,NA\n", {"scan": "a"}),
        ("scan,image_path,x_mm,y_mm,z_mm\na,b.png,1,2,3\n", {"scan": "a", "image_path": "b.png"}),
    ],
)
def test_tables_with_no_diameter_such_as_fmcibs_and_luna25s(tmp_path, text, cells):
    (row,) = rows_in(tmp_path, text)
    assert cells.items() <= row.cells.items()
    assert (lesion_of(row).center_lps_mm, lesion_of(row).diameter_mm) == ((1, 2, 3), None)


@pytest.mark.parametrize(
    ("header", "missing"),
    [
        ("scan,x_mm,y_mm,note", "z_lps_mm"),
        ("scan,x_ras_mm,y_mm,z_ras_mm", "y_ras_mm"),
        ("scan,column,row,slice", "instance_number or sop_instance_uid"),
        ("file,x_mm,y_mm,z_mm", "scan or series_uid"),
    ],
)
def test_a_missing_column_is_one_error_for_the_whole_table(tmp_path, header, missing):
    with refused("invalid_table", f"lesions.csv has no column named {missing}."):
        rows_in(tmp_path, f"{header}\na,1,2,3\nb,1,2,3\n")


@pytest.mark.parametrize("cell", ["<NA>", "None", "NULL", "\\N", ".", "-"])
def test_a_missing_diameter_as_programs_write_it(tmp_path, cell):
    (lesion,) = lesions_in(tmp_path, CLEAN.replace("12.5", cell))
    assert (lesion.center_lps_mm, lesion.diameter_mm) == ((-1.5, 20.125, 3), None)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32"])
def test_wide_text_that_is_not_read_is_refused_for_its_encoding(tmp_path, encoding):
    with refused("invalid_table", "not UTF-8"):
        lesions_in(tmp_path, CLEAN.replace("é", "e"), encoding)


def test_a_time_in_nanoseconds_does_not_stop_a_parquet_file(tmp_path):
    made = pyarrow.array([86_400 * 10**9 + 1], pyarrow.timestamp("ns"))
    table = pyarrow.table({"scan": ["a"], "i": [1], "j": [2], "k": [3], "made": made})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    (row,) = read_lesion_table(tmp_path / "t.parquet")
    assert row.cells["made"].startswith("1970-01-02")


def test_own_columns_that_differ_only_in_their_sign_are_both_kept(tmp_path):
    (tmp_path / "a.csv").write_text("scan,x_mm,y_mm,z_mm,ER+,ER-\na.mha,1,2,3,yes,no\n")
    (row,) = read_lesion_table(tmp_path / "a.csv")
    assert (as_written(row)["ER+"], as_written(row)["ER-"]) == ("yes", "no")
