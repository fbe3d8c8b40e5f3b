"""What the fuzzers share: the run, and what is done with each input."""

import json
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[2]))  # for tests.support

PARSERS = ["mvcnet.scan", "mvcnet.marks", "mvcnet.tables"]
with atheris.instrument_imports(PARSERS, enable_loader_override=False):
    import mvcnet.marks.dicom.opening
    import mvcnet.marks.shapes.polygons  # noqa: F401
    from mvcnet.errors import MvcnetError
    from mvcnet.marks import read_marks
    from mvcnet.scan import Limits, Policy, open_scan
    from mvcnet.scan.files import in_memory
    from mvcnet.scan.opening import list_series
    from mvcnet.schema import Lesion
    from tests.support.mark_files import SOURCES

POLICY = Policy(Limits(200, 1 << 24, 256**2, 1 << 20, 10))
HANG_SECONDS = 20

with open_scan(SOURCES, None, POLICY) as opened:
    MARKED_SCAN = opened


def read_scan(files):
    """Do what the gateway does with an upload. Only an MvcnetError may come of it."""
    files = [in_memory(name, data) for name, data in files.items()]
    with suppress(MvcnetError):
        list_series(files, POLICY)
    with suppress(MvcnetError), open_scan(files, None, POLICY) as scan:
        center = scan.grid.pixel_to_lps(1, 1, 1).tolist()
        _, (region,) = scan.cut([Lesion(center_lps_mm=center, diameter_mm=4)], lambda _: 30)
        assert abs(region.voxels_hu).max() < 1e5


def place_marks(name, data):
    """Do what the gateway does with an annotation. Only an MvcnetError may come of it."""
    with suppress(MvcnetError):
        found = read_marks(in_memory(name, data), None, POLICY).on(MARKED_SCAN)
        ids = [lesion.id or str(number) for number, lesion in enumerate(found.lesions, 1)]
        assert len(set(ids)) == len(ids) == len(found.volumes_mm3) > 0
        reply = [ids, found.volumes_mm3, [asdict(passed) for passed in found.passed_over]]
        json.dumps(reply, allow_nan=False, ensure_ascii=False).encode()


def fuzz(target, seeds):
    """Run for the seconds on the command line, and leave any failing input in this folder."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={sys.argv[1]}", f"-timeout={HANG_SECONDS}", "-max_len=16384"]
        atheris.Setup([sys.argv[0], corpus, "-seed=1", *limits], target)
        atheris.Fuzz()
