"""A library of a million synthetic vectors: restart, memory and search."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import psutil

from benchmarks.timing import compare
from mvcnet.geometry import Region
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Options
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import NODULES, chest_series
from mvcnet_server.inference.engines import open_engine
from mvcnet_server.library import tables
from mvcnet_server.library.database import Database
from mvcnet_server.library.identity import probe_of
from mvcnet_server.library.library import Library
from mvcnet_server.settings import Settings

_COUNT, _AT_ONCE = 1_000_000, 50_000


def fill(settings: Settings, fingerprint: str, vectors: np.ndarray, query: Region) -> None:
    """Rows without regions, which neither a restart nor a search reads."""
    probe = np.zeros_like(probe_of(query)).tobytes()
    centers = np.random.default_rng(0).uniform(-150, 150, (_COUNT, 3)).tolist()
    with closing(Database(settings)) as database, database.transaction() as connection:
        for start in range(0, _COUNT, _AT_ONCE):
            keys = range(start + 1, start + _AT_ONCE + 1)
            same = {"metadata": "{}", "added_at": "2000-01-01", "probe": probe}
            lesions = [
                same | {"key": k, "id": f"{k:024x}", "label": "rare" if k % 100 == 0 else "ab"[k % 2]}
                | {"patient_key": f"p{k // 3}", "scan_hash": (k // 2).to_bytes(16, "little"), "diameter_mm": 3 + k % 30}
                | dict(zip(tables.CENTER_COLUMNS, centers[k - 1], strict=True), cut_at=k)
                for k in keys
            ]  # fmt: skip
            connection.execute(tables.lesions.insert(), lesions)
            rows = [
                {
                    "key": k,
                    "tick": k,
                    "fingerprint": fingerprint,
                    "vector": vectors[k - 1].tobytes(),
                    "findings": '{"status": "searchable"}',
                }
                for k in keys
            ]
            connection.execute(tables.vectors.insert(), rows)
        connection.execute(tables.clock.update().values(tick=_COUNT))


def run(folder: Path) -> None:
    settings = Settings(data_dir=folder / "data")
    engine = open_engine(settings)
    size = engine.manifest.search_vector_size
    vectors = np.random.default_rng(0).standard_normal((_COUNT, size), np.float32)
    faiss.normalize_L2(vectors)
    (query,) = cut_lesions(chest_series(), NODULES[:1], engine.manifest.likely_side_mm).regions
    fill(settings, engine.manifest.fingerprint, vectors, query)
    started = time.perf_counter()
    with running_gateway(folder) as gateway:
        seconds, memory = (
            time.perf_counter() - started,
            psutil.Process(gateway.process.pid).memory_info().rss,
        )
    print(f"{_COUNT} vectors of {size}: ready in {seconds:.1f} s, {memory >> 20} MiB")
    (bare := faiss.IndexFlatIP(size)).add(vectors)
    filters = {
        "no filter": {},
        "patient key": {"patient_key": "p7"},
        "a label that half have": {"similar_label": "a"},
        "a label that 1% have": {"similar_label": "rare"},
        "diameters that nearly all have": {
            "similar_min_diameter_mm": 4,
            "similar_max_diameter_mm": 50,
        },
        "label, diameters and patient": {
            "similar_label": "a",
            "similar_min_diameter_mm": 10,
            "similar_max_diameter_mm": 20,
            "patient_key": "p7",
        },
        "reference only": {"similar_source": "reference"},
    }
    with closing(Library(settings, engine)) as library:
        contenders = {
            name: partial(library.similar, vectors[5], query, Options(**f))
            for name, f in filters.items()
        }
        compare(
            "Five neighbours", {"bare FAISS": partial(bare.search, vectors[5:6], 5)} | contenders
        )
