"""Slicer's table of control points, as people type it and spreadsheets save it again."""

import unicodedata

import pytest

from mvcnet.marks import read_marks
from mvcnet.scan.files import in_memory
from tests.support.checks import refused

TABLE = "label,r,a,s,defined\ngrößte,1.5,2,3,1\nunplaced,0,0,0,0\n"


def points_in(text, names=()):
    marks = read_marks(in_memory("points.csv", text.encode()), names=names).marks
    return [mark.shapes[0].points.tolist() for mark in marks]


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("label,r,a,s,defined", "Label,R,A,S,Defined"),
        TABLE.replace(",", ", "),
        TABLE.replace("label,r,a,s", '"label","r","a","s"'),
        TABLE.replace(",1\n", ",1.0\n").replace(",0\n", ",0.0\n"),
        "Points of case 7\r\r" + TABLE.replace("\n", "\r"),
        "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    ],
)
def test_it_gives_the_placed_point_alone(text):
    assert points_in(text) == [[[-1.5, -2, 3]]]


def test_a_point_that_may_not_be_placed_is_not_guessed_at():
    with refused("invalid_table", "line 3: defined is 'no'"):
        points_in(TABLE.replace(",0\n", ",no\n"))


def test_a_name_is_picked_however_its_accents_are_written():
    assert points_in(unicodedata.normalize("NFD", TABLE), ["Größte"]) == [[[-1.5, -2, 3]]]
