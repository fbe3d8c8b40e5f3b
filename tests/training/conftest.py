import csv

import pytest

from mvcnet.tables import write_table


@pytest.fixture
def table_like(phantom_table, tmp_path):
    """Write the phantoms' table again, with each row changed by a function or else left out."""

    def write(change, name="changed.csv"):
        with phantom_table.open() as file:
            rows = [
                r | {"scan": str(phantom_table.parent / r["scan"])} for r in csv.DictReader(file)
            ]
        changed = [(row, change(number, row)) for number, row in enumerate(rows)]
        write_table(tmp_path / name, [row | cells for row, cells in changed if cells is not None])
        return tmp_path / name

    return write


@pytest.fixture
def quick_recipe(tmp_path):
    """A linear head on two random encoders, which takes no steps to train."""
    (tmp_path / "quick.toml").write_text(
        'name = "quick"\nlinear_head = {}\n'
        'views = { names = ["axial", "coronal"], pixels = 8, field_mm = 16 }\n'
        "[architecture]\nhu_windows = [[-1000, 800]]\nprojector = [4]\nuses_core_hu = true\n"
        "blocks = [{ channels = 2, kernel = 4, stride = 4 }]\n"
    )
    return tmp_path / "quick.toml"
