"""The library, on SQLite and on a real PostgreSQL."""

import os
import random
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count

import httpx
import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from mvcnet.errors import UnavailableError
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Labelling, Options
from mvcnet.tables import stored_side_mm
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.library import tables
from mvcnet_server.library.database import Database
from mvcnet_server.library.index import SearchIndex
from mvcnet_server.settings import Settings
from tests.support import services
from tests.support.checks import assert_problem, fields_of, post, refused
from tests.support.phantoms import LESION, blob, series, volume
from tests.support.rewriting import zipped
from tests.support.services import wait_until

QUERY, SCAN = series(blob("solid", 10, 1)), series(blob("solid", 10, 2))
(REGION,) = cut_lesions(SCAN, [LESION], stored_side_mm).regions


def numbered(number):
    """The same voxels in another scan and at another place, so that they are another lesion."""
    shift = (0, 0, 100.0 * (number + 1))
    grid = replace(REGION.grid, positions_lps_mm=REGION.grid.positions_lps_mm + shift)
    center = REGION.center_lps_mm + shift
    return replace(REGION, grid=grid, center_lps_mm=center, scan_hash=number.to_bytes(16, "little"))


def site_ids(client, **options):
    return [
        s.id
        for s in client.diagnose(QUERY, LESION, similar_source="site", **options).lesions[0].similar
    ]


def test_add_list_search_relabel_and_erase(storage, tmp_path):
    text = "x'); DROP TABLE lesions; -- é"
    with running_gateway(tmp_path, **storage) as gateway, Client(gateway.url) as client:
        (lesion,) = client.add_lesions(
            SCAN, LESION, label=text, patient_key="P1", metadata={"a": [1, None]}
        )
        assert (lesion.label, lesion.metadata, lesion.status) == (
            text,
            {"a": [1, None]},
            "searchable",
        )
        again = post(gateway.url, fields_of(LESION), {"a.zip": zipped(SCAN)}, "/v1/lesions")
        assert (again.status_code, again.json()["lesions"][0]["id"]) == (201, lesion.id)
        assert (
            client.list_lesions()
            == client.list_lesions(text)
            == [client.get_lesion(lesion.id)]
            == [lesion]
        )
        np.testing.assert_array_equal(client.get_region(lesion.id).voxels_hu, REGION.voxels_hu)

        nearest = client.diagnose(QUERY, LESION).lesions[0].similar
        assert [(s.source, s.label) for s in nearest[:1]] == [("site", text)] and nearest[
            1
        ].source == "reference"
        assert httpx.get(gateway.url + nearest[0].picture).content.startswith(b"\x89PNG")
        assert lesion.id not in [s.id for s in client.diagnose(SCAN, LESION).lesions[0].similar]
        assert (site_ids(client, patient_key="P1"), site_ids(client, patient_key="P2")) == (
            [],
            [lesion.id],
        )

        assert client.relabel_lesion(lesion.id, label="benign").metadata == lesion.metadata
        assert (site_ids(client, similar_label=text), site_ids(client, similar_label="benign")) == (
            [],
            [lesion.id],
        )
        client.erase_lesion(lesion.id)
        assert site_ids(client) == client.list_lesions() == []
        for method in ("GET", "DELETE"):
            assert_problem(
                httpx.request(method, f"{gateway.url}/v1/lesions/{lesion.id}"), 404, "not_found"
            )

        ids = [
            added.id for added in client.add_regions([numbered(n) for n in range(5)], Labelling())
        ]
        first = httpx.get(f"{gateway.url}/v1/lesions?limit=3").json()
        rest = httpx.get(f"{gateway.url}/v1/lesions?limit=3&after={first['next']}").json()
        assert ([item["id"] for item in first["lesions"] + rest["lesions"]], rest["next"]) == (
            ids,
            None,
        )


def test_other_voxels_are_another_lesion_even_under_one_uid_or_geometry(tmp_path):
    namesake = series(blob("solid", 10, 3))
    for image in namesake:
        image.SeriesInstanceUID = SCAN[0].SeriesInstanceUID
    cubes = [
        sitk.ConstantPad(volume(blob("solid", 10, seed)), [2] * 3, [2] * 3, -1024)
        for seed in (4, 5)
    ]
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        ids = [client.add_lesions(scan, LESION)[0].id for scan in (SCAN, namesake, *cubes)]
        assert len(set(ids)) == 4
        assert ids[3] in [s.id for s in client.diagnose(cubes[0], LESION).lesions[0].similar]


def test_gateways_that_start_together_migrate_once_and_see_each_others_writes(storage, tmp_path):
    launches = [running_gateway(tmp_path / name, **storage) for name in "ab"]
    with ThreadPoolExecutor() as pool:
        gateways = list(pool.map(lambda launch: launch.__enter__(), launches))
    try:
        assert sum(gateway.log.read_text().count("library migrated") for gateway in gateways) == 1
        with (
            Client(gateways[0].url) as one,
            Client(gateways[1].url) as other,
            ThreadPoolExecutor(6) as pool,
        ):
            (lesion,) = one.add_lesions(SCAN, LESION)
            assert site_ids(other) == [lesion.id]
            other.erase_lesion(lesion.id)
            assert site_ids(one) == []

            def add_and_search(number):  # both gateways add every lesion, while others search
                client = (one, other)[number % 2]
                (added,) = client.add_regions([numbered(number // 2)], Labelling())
                assert added.id in site_ids((other, one)[number % 2], similar=100)

            list(pool.map(add_and_search, range(30)))
            assert sorted(site_ids(one, similar=100)) == sorted(
                lesion.id for lesion in other.list_lesions()
            )
            assert len(other.list_lesions()) == 15
    finally:
        for launch in launches:
            launch.__exit__(None, None, None)


def test_acknowledged_writes_survive_kill_9(storage, tmp_path):
    acknowledged, numbers, rng = set(), count(), random.Random(0)
    for _ in range(3):
        with (
            running_gateway(tmp_path, **storage) as gateway,
            Client(gateway.url, retries=0) as client,
            suppress(UnavailableError),
        ):
            for turn in count():
                acknowledged.add(client.add_regions([numbered(next(numbers))], Labelling())[0].id)
                if turn == 2:
                    threading.Timer(rng.uniform(0, 0.2), gateway.process.kill).start()
    with running_gateway(tmp_path, **storage) as gateway, Client(gateway.url) as client:
        stored = client.list_lesions()
        assert acknowledged <= {lesion.id for lesion in stored}
        assert all(
            lesion.status == "searchable" and client.get_region(lesion.id) for lesion in stored
        )


def test_a_new_model_embeds_what_is_stored_and_never_meets_the_old_vectors(
    storage, tmp_path, four_class_model
):
    with (
        running_gateway(tmp_path / "new", **storage, model_repository=four_class_model) as gateway,
        Client(gateway.url) as small_model,
    ):
        ids = [
            a.id
            for a in small_model.add_regions(
                [REGION.crop(24), *map(numbered, range(60))], Labelling()
            )
        ]
        with running_gateway(tmp_path / "old", **storage) as killed:
            wait_until(lambda: "lesions embedded" in killed.log.read_text())
            killed.process.kill()
        with (
            running_gateway(tmp_path / "old", **storage) as resumed,
            Client(resumed.url) as shipped,
        ):
            ids.append(small_model.add_regions([numbered(99)], Labelling())[0].id)
            wait_until(
                lambda: (
                    [s.status for s in shipped.list_lesions()]
                    == ["too_small"] + ["searchable"] * 61
                )
            )
            for client, searchable in ((shipped, ids[1:]), (small_model, ids)):
                found = client.diagnose_regions(
                    [numbered(1000)], Options(similar=100, similar_source="site")
                )
                assert sorted(s.id for s in found.lesions[0].similar) == sorted(searchable)
                assert [s.similarity for s in found.lesions[0].similar] == pytest.approx(
                    [1] * len(searchable), abs=1e-5
                )


def test_the_migrations_make_the_tables_that_the_code_expects(storage):
    with closing(Database(Settings(**storage))) as database, database.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert (compare_metadata(context, tables.metadata), context.get_current_revision()) == (
            [],
            tables.REVISION,
        )


def test_erasing_on_sqlite_leaves_no_pixel_vector_or_label_in_any_file(tmp_path):
    def stored():
        return b"".join(
            path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()
        )

    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        client.add_lesions(QUERY, LESION)
        (lesion,) = client.add_lesions(SCAN, LESION, label="first label", patient_key="the patient")
        client.relabel_lesion(lesion.id, label="second label")
        (found,) = client.diagnose_regions([REGION], Options()).lesions
        vector = np.float32(found.search_vector).tobytes()
        traces = [
            vector,
            b"second label",
            b"the patient",
            *(row[:8].tobytes() for row in REGION.voxels_hu[:, 5]),
        ]
        assert sum(trace in stored() for trace in traces) > 20 and vector in stored()
        client.erase_lesion(lesion.id)
        assert [trace for trace in (*traces, b"first label") if trace in stored()] == []


def test_a_full_disk_loses_nothing_stored_before(tmp_path):
    with running_gateway(tmp_path) as gateway, Client(gateway.url, retries=0) as client:
        process, stored = psutil.Process(gateway.process.pid), []
        process.rlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
        with refused("storage_unavailable"):
            for number in range(10):
                stored += client.add_regions([numbered(number)], Labelling())
        assert stored and client.list_lesions() == stored and len(site_ids(client)) == len(stored)
        assert_problem(  # an upload that is too large to be kept in memory
            post(gateway.url, fields_of(LESION), {"a": bytes(170 << 20)}),
            503,
            "storage_unavailable",
        )
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert client.add_regions([numbered(99)], Labelling())


def test_the_gateway_is_not_ready_while_postgres_is_down_and_recovers(tmp_path):
    with (
        services.postgres() as server,
        running_gateway(tmp_path, database_url=f"{server.url}/postgres") as gateway,
        Client(gateway.url, retries=0) as client,
    ):
        (lesion,) = client.add_lesions(SCAN, LESION)
        server.stop()
        assert_problem(httpx.get(f"{gateway.url}/readyz"), 503, "storage_unavailable")
        server.start()
        assert site_ids(client) == [lesion.id]


def test_a_library_of_a_later_release_is_left_alone(tmp_path):
    Database(Settings(data_dir=tmp_path)).close()
    with closing(sqlite3.connect(tmp_path / "library.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '999'")
    with refused("invalid_settings", "later release"):
        Database(Settings(data_dir=tmp_path))


def test_the_commands_and_a_round_trip_through_a_table_that_train_reads(
    cli, phantom_table, tmp_path, chest
):
    with running_gateway(tmp_path) as gateway:

        def library(*arguments, **options):
            return cli("library", *arguments, "--server", gateway.url, **options)

        assert "40 lesions" in library("import", phantom_table)
        lesion_id = library(
            "add", chest, "--center-lps-mm", "-78,18,22", "--diameter-mm", 22
        ).strip()
        library("relabel", lesion_id, "=solid")
        assert lesion_id in library("list", "--label", "=solid")
        assert "41 lesions" in library("export", tmp_path / "out")
        assert "41 lesions" in library("export", tmp_path / "out")
        before = library("list")
        library("import", tmp_path / "out/lesions.csv")
        assert [line.split()[:2] for line in library("list").splitlines()] == [
            line.split()[:2] for line in before.splitlines()
        ]
        library("erase", lesion_id)
        assert lesion_id not in library("list")
    cli(
        "train",
        tmp_path / "out/lesions.csv",
        "--recipe",
        phantom_table.with_name("tiny.toml"),
        "-o",
        tmp_path / "run",
    )
    os.environ["MVCNET_DATA_DIR"] = str(tmp_path / "data")
    assert "shell" in cli(
        "diagnose",
        chest,
        "--center-lps-mm",
        "-78,18,22",
        "--diameter-mm",
        22,
        "--similar-label",
        "shell",
    )


@pytest.mark.parametrize(
    "filters",
    [{}, {"patient_key": "p0"}, {"similar_label": "rare"}, {"similar_label": "unknown"}, {"similar_source": "reference"},
     {"similar_min_diameter_mm": 10, "similar_max_diameter_mm": 12, "similar_label": "common", "patient_key": "p1"}],
)  # fmt: skip
def test_search_is_exact_and_filters_come_before_the_cut(filters):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((3000, 16), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    order = np.argsort(-vectors @ vectors[0])
    # The 200 nearest belong to one patient, so that leaving them out empties any short list.
    patients = {
        int(row): "p0" if rank < 200 else "p1" if rank % 2 else None
        for rank, row in enumerate(order)
    }
    entries = [
        (
            n + 1,
            str(n),
            "common" if n % 400 else "rare",
            3.0 + n % 30,
            bytes([n % 50] * 16),
            patients[n],
        )
        for n in range(3000)
    ]
    index = SearchIndex(16)
    index.put(entries[:1000], vectors[:1000])
    index.put(entries[500:], vectors[500:])
    index.erase(erased := range(1, 3000, 7))
    options = Options(similar=10, **filters)
    expected = [
        name
        for key, name, label, diameter, scan, patient in (entries[row] for row in order)
        if key not in erased and scan != bytes([3] * 16) and options.similar_label in (None, label)
        and options.patient_key != (patient or "") and options.similar_source != "reference"
        and (options.similar_min_diameter_mm or 0) <= diameter <= (options.similar_max_diameter_mm or 99)
    ]  # fmt: skip
    assert [found.id for found in index.similar(vectors[0], bytes([3] * 16), options)] == expected[
        :10
    ]
