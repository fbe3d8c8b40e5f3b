"""Libraries that were stored in each format still open whole. The samples are synthetic."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command, config

from mvcnet.schema import Labelling, Options
from mvcnet.schema.library import Import, LesionFilter
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.library import database
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.predict import predict
from tests.support.library import OTHER_CENTER, cut, open_library, pair
from tests.support.phantoms import CENTER
from tests.support.services import wait_until

STORED = Path(__file__).parents[1] / "stored"
# library-1-volume.sqlite holds marks on pair(1), under the hash that volumes then had.
SOLID, SMALL = "cc677ed91fd9ac9fbb65d27a", "55fb98db6274717618ad7d5a"
TWIN, LUNG = "f549a6a0683b3ca457ce3b87", "ba73cdc0d69bf7608ff9c230"


def test_version_1_of_the_library_its_regions_the_repository_and_its_checkpoint(tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(STORED / "library-1.sqlite", tmp_path / "data/library.sqlite")
    repository = STORED / "model-repository-1"
    with (
        running_gateway(tmp_path, model_repository=repository) as gateway,
        Client(gateway.url) as client,
    ):
        (lesion,) = client.list_lesions()
        assert (lesion.label, lesion.patient_key, lesion.metadata) == (
            "shell",
            "phantom",
            {"synthetic": True},
        )
        region = client.get_region(lesion.id)
        (result,) = client.diagnose_regions([region], Options()).lesions
    assert (
        result.probabilities["shell"] == pytest.approx(0.8864, abs=1e-3)
        and len(result.similar) == 5
    )
    assert predict(load_checkpoint(repository).network, [region]).probabilities[
        0, 2
    ] == pytest.approx(0.8864, abs=1e-3)
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        wait_until(lambda: client.get_lesion(lesion.id).status == "searchable")


@pytest.fixture
def format_1(storage):
    """The settings of a library that holds the sample's rows, on either database."""
    if "database_url" not in storage:
        storage["data_dir"].mkdir()
        shutil.copy(STORED / "library-1-volume.sqlite", storage["data_dir"] / "library.sqlite")
        return storage
    engine = sa.create_engine(storage["database_url"].replace("://", "+psycopg://"))
    sample = f"file:{STORED / 'library-1-volume.sqlite'}?immutable=1"
    with engine.begin() as connection, closing(sqlite3.connect(sample, uri=True)) as source:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option(
            "script_location", str(Path(database.__file__).with_name("migrations"))
        )
        command.upgrade(settings, "1")
        source.row_factory = sqlite3.Row
        for name in ("clock", "lesions", "regions", "vectors"):
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            connection.execute(table.delete())
            connection.execute(
                table.insert(), list(map(dict, source.execute(f"SELECT * FROM {name}")))
            )
    engine.dispose()
    return storage


def listed(library):
    return library.store.page(LesionFilter(), 0, 100).lesions


def test_format_1_keeps_its_lesions_and_gains_their_measurements(format_1):
    with open_library(**format_1) as (library, neighbours):
        assert [
            (s.id, s.lesion_id, s.label, s.patient_key, s.diameter_mm) for s in listed(library)
        ] == [
            (SOLID, "N-1", "solid", "phantom", 10),
            (SMALL, "N-2", "small", "phantom", 7),
            (TWIN, None, "twin", None, 10),
            (LUNG, None, "lung", None, 6),
        ]
        library.embed_pending()
        solid, *_, lung = listed(library)
        assert (solid.center_lps_mm, solid.metadata["source"]) == (tuple(CENTER), "synthetic")
        assert solid.measured.volume_mm3 == pytest.approx(np.pi / 6 * 10**3, rel=0.2)
        assert (solid.status, lung.status) == ("searchable", "abstained")
        # The twins take one place, and the point in the lung none.
        found = [s.id for s in neighbours(cut(pair(2)), similar_source="site")]
        assert found in ([SOLID, SMALL], [TWIN, SMALL])

        own = cut(pair(1), CENTER + 1)
        assert own.scan_hash != type(own).from_bytes(library.store.region_bytes(SOLID)).scan_hash
        assert neighbours(own, similar_source="site") == []
        assert neighbours(own, similar_label="small") == []


def test_format_1_is_known_again_before_it_is_embedded(format_1):
    with open_library(**format_1) as (library, _):
        again = [cut(pair(1), CENTER, 10), cut(pair(1), CENTER + (0.1, 0, 0), 10)]
        assert [s.id for s in library.add(again, Labelling())] == [SOLID, TWIN]
        library.erase(SMALL)
        row = Import(labellings=[Labelling()])
        (imported,) = library.import_regions([cut(pair(1), OTHER_CENTER, 7)], row)
        assert (imported.outcome, len(listed(library))) == ("erased", 3)


def test_format_2(tmp_path):
    shutil.copy(STORED / "library-2.sqlite", tmp_path / "library.sqlite")
    with open_library(data_dir=tmp_path) as (library, neighbours):
        library.embed_pending()
        (lesion,) = listed(library)
        assert (lesion.lesion_id, lesion.label, lesion.metadata) == (
            "N-1",
            "solid",
            {"synthetic": True},
        )
        assert [s.lesion_id for s in neighbours(cut(pair(2)), similar_source="site")] == ["N-1"]
        marks = [cut(pair(1), CENTER + 1), cut(pair(1), OTHER_CENTER)]
        imported = library.import_regions(marks, Import(labellings=[Labelling()] * 2))
        assert [one.outcome for one in imported] == ["present", "erased"]
