"""Which marks are one lesion, and which lesions are the query's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import sqlalchemy as sa

from mvcnet.geometry import Region, hash_scan
from mvcnet.pipeline import cut_rows
from mvcnet.schema import Labelling
from mvcnet.schema.library import Addition, LesionFilter
from mvcnet.tables import read_lesion_table, stored_side_mm, with_table_series, write_cube
from tests.support.checks import refused
from tests.support.library import OTHER_CENTER, cut, open_library, pair
from tests.support.phantoms import CENTER, blob, series

WITHOUT_OUTLINER = Path(__file__).parents[1] / "stored/model-repository-1"
SCAN, QUERY = pair(1), cut(pair(2))


@pytest.fixture
def opened():
    with open_library() as library_and_neighbours:
        yield library_and_neighbours


def add(library, region, **labelling):
    return library.add([region], Labelling(**labelling))[0]


def count(library):
    return library.store.page(LesionFilter(), 0, 1).count


def test_a_point_is_enough_and_what_the_model_found_is_kept(opened):
    library, _ = opened
    lesion = add(library, cut(SCAN, CENTER + (2, -2, 1)))
    assert library.store.get(lesion.id) == lesion
    assert lesion.diameter_mm == lesion.measured.diameter_mm == pytest.approx(10, abs=1.5)
    assert lesion.measured.center_lps_mm == pytest.approx(CENTER, abs=0.5)
    assert lesion.attributes["texture"] > 4 and "solid" in lesion.summary


def test_any_point_in_a_stored_lesion_is_that_lesion_and_the_one_beside_it_is_not(opened):
    library, neighbours = opened
    first = add(library, cut(SCAN, CENTER, 10), label="benign", patient_key="P1")
    for move in (0.1, 0, 0), (3, 0, 0), (0, -2, 3):
        again = add(library, cut(SCAN, CENTER + move), label="malignant")
        assert (again.id, again.patient_key, again.diameter_mm) == (first.id, "P1", 10)
    beside = add(library, cut(SCAN, OTHER_CENTER))
    found = neighbours(QUERY, similar_source="site")
    assert [(s.id, s.label) for s in found] == [(first.id, "malignant"), (beside.id, None)]


def test_without_an_outliner_marks_are_compared_by_centre_and_size():
    with open_library(model_repository=WITHOUT_OUTLINER) as (library, _):
        first = add(library, cut(SCAN, CENTER, 10))
        corrected = add(library, cut(SCAN, CENTER + (3, 0, 0), 11))
        assert (corrected.id, corrected.diameter_mm, corrected.measured) == (first.id, 11, None)
        assert add(library, cut(SCAN, OTHER_CENTER, 7)).id != first.id
        assert add(library, cut(SCAN, CENTER, 30)).id != first.id
        with refused("invalid_lesion", "diameter_mm"):
            add(library, cut(SCAN))


def copies(folder):
    """SCAN's first lesion, as other files and tables give it."""
    yield cut(sitk.DICOMOrient(SCAN, "RAS"))
    yield cut(sitk.DICOMOrient(SCAN, "SPL"))
    yield replace(cut(SCAN), scan_hash=hash_scan("1.2.3"))  # by a series_uid column
    yield cut(SCAN[2:-2, 1:, :-3])
    yield cut(folder / write_cube(cut(SCAN), folder, "cube")["scan"])
    moved = sitk.Image(SCAN)
    moved.SetOrigin((0, 0, 0))
    yield cut(moved, CENTER - SCAN.GetOrigin())


def test_no_copy_of_a_scan_meets_its_lesions_or_doubles_them(opened, tmp_path):
    library, neighbours = opened
    first, _ = library.add([cut(SCAN), cut(SCAN, OTHER_CENTER)], Labelling())
    other = add(library, QUERY)  # of the same shape, at the same place
    for region in copies(tmp_path):
        assert [s.id for s in neighbours(region, similar_source="site")] == [other.id]
        assert add(library, region).id == first.id
    assert count(library) == 3


def test_a_scan_that_came_again_under_another_hash_is_left_out_under_that_too(opened):
    library, neighbours = opened
    add(library, replace(cut(SCAN), scan_hash=hash_scan("1.2.3")))
    add(library, cut(SCAN))
    elsewhere_in_it = replace(QUERY, scan_hash=cut(SCAN).scan_hash)
    assert neighbours(elsewhere_in_it, similar_source="site") == []
    assert len(neighbours(QUERY, similar_source="site")) == 1


def test_the_resampled_cube_of_a_tilted_scan_is_the_same_lesion(opened, tmp_path):
    library, neighbours = opened
    region = cut(series(blob("solid", 10, 1), tilt=0.3), CENTER, 10)
    lesion = add(library, region)
    cube = cut(tmp_path / write_cube(region, tmp_path, "cube")["scan"], CENTER, 10)
    assert cube.voxels_hu.shape != region.voxels_hu.shape
    assert neighbours(cube, similar_source="site") == []
    assert add(library, cube).id == lesion.id
    kept = Region.from_bytes(library.store.region_bytes(lesion.id))
    np.testing.assert_array_equal(kept.voxels_hu, region.voxels_hu)


def regions_of(table, count, with_series=False):
    rows = read_lesion_table(table)[:count]
    cuts = {
        i: c for group in cut_rows(rows, table.parent, stored_side_mm) for i, c in group.items()
    }
    if with_series:
        return [with_table_series(cuts[i].region, row) for i, row in enumerate(rows)]
    return [replace(cuts[i].region, scan_hash=hash_scan(str(i))) for i in range(count)]


def test_a_real_series_and_the_cubes_that_others_cut_from_it_are_one_scan(opened, lidc):
    library, neighbours = opened
    cubes = regions_of(lidc / "cubes.csv", 3)
    stored = library.add(cubes, Labelling())
    assert len({lesion.id for lesion in stored}) == 3
    for cube, lesion in zip(cubes, stored, strict=True):
        region = cut(lidc / "ct", cube.center_lps_mm + 1)
        assert lesion.id not in [s.id for s in neighbours(region, similar_source="site")]
        assert add(library, region).id == lesion.id


@pytest.mark.parametrize("folder", ["lidc-cubes", "more-scans"])
def test_an_imported_reference_lesion_takes_one_place_and_never_meets_itself(
    opened, real_data, folder
):
    library, neighbours = opened
    (region,) = regions_of(real_data / folder / "nodules.csv", 1)  # LIDC-IDRI-0012-1
    found = neighbours(region, similar=100)
    assert not [s.id for s in found if s.id.startswith("LIDC-IDRI-0012")]
    row = next(
        r
        for r in read_lesion_table(real_data / "lidc-cubes/nodules.csv")
        if r.text("lesion_id") == found[0].id
    )
    center = [row.number(f"{axis}_lps_mm") for axis in "xyz"]
    query = cut(real_data / "lidc-cubes" / row.text("scan"), center)
    before = [s.id for s in neighbours(query, similar=30)]
    lesion = add(library, region)
    after = [s.id for s in neighbours(query, similar=30)]
    assert "LIDC-IDRI-0012-1" in before
    assert set(after) == {*before, lesion.id} - {"LIDC-IDRI-0012-1"}
    assert [s.id for s in neighbours(query, similar=30, similar_source="reference")] == before


def test_adding_a_lesion_again_from_the_whole_scan_repairs_it_for_every_model(storage):
    with (
        open_library(**storage) as (library, neighbours),
        open_library(**storage, model_repository=WITHOUT_OUTLINER) as (other, _),
    ):
        whole = cut(SCAN, CENTER, 10)
        small = add(library, whole.crop(8), label="kept")
        other.embed_pending()
        assert (small.status, other.store.get(small.id).status) == ("too_small", "too_small")
        repaired = add(library, whole)
        other.embed_pending()
        assert (repaired.id, repaired.label) == (small.id, "kept")
        assert (repaired.status, other.store.get(small.id).status) == ("searchable", "searchable")
        assert add(library, whole.crop(8)) == repaired
        assert [s.id for s in neighbours(QUERY, similar_source="site")] == [small.id]


def test_a_lesion_on_which_the_model_abstains_is_kept_and_is_nobodys_neighbour(storage):
    with open_library(**storage) as (library, neighbours):
        lung, mismatch = library.add([cut(SCAN, (0, -12, 36)), cut(SCAN, CENTER, 30)], Labelling())
        assert (lung.status, lung.diameter_mm, mismatch.status) == ("abstained", None, "abstained")
        assert "no lung nodule" in lung.reason and "30 mm was given" in mismatch.reason
        assert neighbours(QUERY, similar_source="site") == []
        assert add(library, cut(SCAN, CENTER, 10)).id == mismatch.id
        assert [s.id for s in neighbours(QUERY, similar_source="site")] == [mismatch.id]
    with open_library(**storage, model_repository=WITHOUT_OUTLINER) as (library, _):
        library.embed_pending()
        assert [library.store.get(s.id).status for s in (lung, mismatch)] == [
            "abstained",
            "searchable",
        ]


def test_two_marks_of_one_lesion_with_different_labels_are_refused(opened):
    library, _ = opened
    addition = Addition(labellings=[{"label": "benign"}, {"label": "malignant"}])
    with refused("invalid_lesion", "Lesions 1 and 2"):
        library.add([cut(SCAN), cut(SCAN, CENTER + 1)], addition)
    assert count(library) == 0


def test_a_relabel_while_a_search_catches_up_hides_nothing(storage, monkeypatch):
    with open_library(**storage) as (library, neighbours):
        lesion, read_clock = add(library, cut(SCAN), label="old"), library.store.tick

        def read_clock_then_relabel():
            now = read_clock()
            library.relabel(lesion.id, Labelling(label="new"))
            return now

        monkeypatch.setattr(library.store, "tick", read_clock_then_relabel)
        assert [s.label for s in neighbours(QUERY, similar_source="site")] == ["new"]


def test_no_statement_needs_sqlite_3_35():
    statements = []

    def record(_connection, _cursor, statement, *_):
        if "alembic_version" not in statement:  # SQLAlchemy suits that one to the version
            statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    try:
        with open_library() as (library, _):
            lesion = add(library, cut(SCAN))
            library.relabel(lesion.id, Labelling(label="new"))
            library.erase(lesion.id)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record)
    assert any(text.startswith("UPDATE clock") for text in statements)
    assert [text for text in statements if "RETURNING" in text or "DROP COLUMN" in text] == []
