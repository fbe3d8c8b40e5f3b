"""What the fuzzers of marks and tables share: a small scan, and what is done with each input."""

from scan_harness import POLICY, MvcnetError, fuzz, in_memory, open_scan

# isort: split
import json
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[2]))  # for tests.support

with atheris.instrument_imports(["mvcnet.marks", "mvcnet.tables"], enable_loader_override=False):
    import mvcnet.marks.dicom_file
    import mvcnet.marks.polygons  # noqa: F401
    from mvcnet.marks import read_marks

from tests.support.mark_files import SOURCES

__all__ = ["fuzz", "place_marks"]

with open_scan(SOURCES, None, POLICY) as opened:
    SCAN = opened


def place_marks(name, data):
    """Do what the gateway does with an annotation. Only an MvcnetError may come of it."""
    with suppress(MvcnetError):
        found = read_marks(in_memory(name, data), None, POLICY).on(SCAN)
        ids = [lesion.id or str(number) for number, lesion in enumerate(found.lesions, 1)]
        assert len(set(ids)) == len(ids) == len(found.volumes_mm3) > 0
        reply = [ids, found.volumes_mm3, [asdict(passed) for passed in found.passed_over]]
        json.dumps(reply, allow_nan=False, ensure_ascii=False).encode()
