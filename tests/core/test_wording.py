import pytest

from mvcnet.model import read_manifest, shipped_repository, wording
from mvcnet.schema import Measurements

SCALES = read_manifest(shipped_repository()).attributes
PLAIN = {"texture": 5, "calcification": 6, "spiculation": 1, "lobulation": 1, "malignancy": 2}
PLAIN |= {"margin": 5, "sphericity": 5, "subtlety": 5}


def measured(long_mm, short_mm, volume_mm3):
    sizes = {"diameter_mm": long_mm, "short_axis_mm": short_mm, "volume_mm3": volume_mm3}
    return Measurements(center_lps_mm=(0, 0, 0), mean_hu=0, **sizes)


@pytest.mark.parametrize(
    ("changes", "sizes", "expected"),
    [
        ({"spiculation": 3.1}, (30.1, 22.4, 6480), "solid, spiculated, 30 x 22 mm, 6.5 ml"),
        (
            {"texture": 1.4},
            (6.24, 5.0, 88.4),
            "ground-glass, 6.2 x 5.0 mm, 88 mm\N{SUPERSCRIPT THREE}",
        ),
        (
            {"texture": 3, "calcification": 3},
            (9.96, 9, 999),
            "part-solid, calcified, 10 x 9 mm, 1.0 ml",
        ),
    ],
)
def test_a_summary_names_the_type_and_the_size(changes, sizes, expected):
    found = wording.summary(SCALES, PLAIN | changes, measured(*sizes))
    assert found == expected.replace(" x ", " \N{MULTIPLICATION SIGN} ")


def test_the_word_for_a_rating_agrees_with_its_printed_number():
    assert (
        wording.suspicion(SCALES, {"malignancy": 3.46})
        == "high suspicion, predicted rating 3.5 of 5"
    )
    assert (
        wording.suspicion(SCALES, {"malignancy": 3.44})
        == "indeterminate, predicted rating 3.4 of 5"
    )
    assert wording.suspicion((), {}) is None


def test_a_person_is_never_shown_certainty():
    assert wording.shown_probabilities({"a": 4e-6, "b": 0.999996}) == "a <0.01, b >0.99"
    assert wording.shown_probabilities({"a": 0.254, "b": 0.746}) == "a 0.25, b 0.75"
