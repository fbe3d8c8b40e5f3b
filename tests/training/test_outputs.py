"""Training's commands replace their own earlier outputs, and nothing else."""

import shutil

import pytest

from tests.support.disks import small_disk


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["train"], "model.safetensors"),
        (["train"], "contact-sheet.png"),
        (["evaluate"], "report.html"),
        (["dataset", "table"], "lesions.csv"),
        (["dataset", "table"], "cubes/000001.mha"),
    ],
)
def test_a_users_file_is_not_replaced(cli, phantom_table, tmp_path, command, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "output_exists" in cli(*command, phantom_table, "-o", tmp_path, status=1)
    assert (tmp_path / name).read_text() == "mine"


def test_fine_tuning_does_not_replace_the_model_that_it_starts_from(
    cli, phantom_table, four_class_model, tmp_path
):
    shutil.copy(four_class_model / "weights.safetensors", tmp_path / "model.safetensors")
    given = ["--init", tmp_path, "-o", tmp_path, "--overwrite"]
    assert "an input" in cli("train", phantom_table, *given, status=1)


def test_a_data_set_is_cut_again_until_its_table_is_edited(cli, phantom_table, tmp_path):
    (tmp_path / "few.csv").write_text("\n".join(phantom_table.read_text().splitlines()[:3]))
    given = ["dataset", "table", tmp_path / "few.csv", "--scans", phantom_table.parent]
    for _ in range(2):
        cli(*given, "-o", tmp_path)
    assert sorted(path.name for path in (tmp_path / "cubes").iterdir()) == [
        "000001.mha",
        "000002.mha",
    ]
    table = tmp_path / "lesions.csv"
    table.write_text(table.read_text().replace("solid", "relabelled"))
    assert "has changed" in cli(*given, "-o", tmp_path, status=1)


def test_a_full_disk_leaves_no_part_of_a_data_set(cli, phantom_table, tmp_path):
    with small_disk(tmp_path / "disk", kilobytes=512) as disk:
        assert "is full" in cli("dataset", "table", phantom_table, "-o", disk / "out", status=1)
        assert [path for path in disk.rglob("*") if path.is_file()] == []
