"""What the fuzzers of the scan's parsers share: the run, and what is done with each input."""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1]))  # for the phantoms

with atheris.instrument_imports(include=["mvcnet.scan"], enable_loader_override=False):
    from mvcnet.errors import MvcnetError
    from mvcnet.scan import Limits, Policy, open_scan
    from mvcnet.scan.files import in_memory
    from mvcnet.scan.opening import list_series
    from mvcnet.schema import Lesion

POLICY = Policy(Limits(200, 1 << 24, 256**2, 1 << 20, 10))
HANG_SECONDS = 20


def read_scan(files):
    """Do what the gateway does with an upload. Only an MvcnetError may come of it."""
    files = [in_memory(name, data) for name, data in files.items()]
    with suppress(MvcnetError):
        list_series(files, POLICY)
    with suppress(MvcnetError), open_scan(files, None, POLICY) as scan:
        center = scan.grid.pixel_to_lps(1, 1, 1).tolist()
        _, (region,) = scan.cut([Lesion(center_lps_mm=center, diameter_mm=4)], lambda _: 30)
        assert abs(region.voxels_hu).max() < 1e5


def fuzz(target, seeds):
    """Run for the seconds on the command line, and leave any failing input in this folder."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={sys.argv[1]}", f"-timeout={HANG_SECONDS}", "-max_len=16384"]
        atheris.Setup([sys.argv[0], corpus, "-seed=1", *limits], target)
        atheris.Fuzz()
