import csv

import pytest

from mvcnet.schema import Lesion
from mvcnet.tables import lesion_of, read_lesion_table, read_table, write_table
from tests.support.checks import refused

CLEAN = "lesion_id,scan,x_mm,y_mm,z_mm,diameter_mm\nné,a b,-1.5,20.125,3,12.5\n"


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
