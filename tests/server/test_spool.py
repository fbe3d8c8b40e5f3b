import io
import tempfile
import tracemalloc
from contextlib import ExitStack, closing

import numpy as np

from mvcnet_server.uploads.spool import Extent, Spool

MIB = 1 << 20


def test_files_read_back_whole_across_memory_blocks_and_into_the_spool_file():
    data, created = np.random.default_rng(0).bytes(7 * MIB + 1), []

    def create_file():
        created.append(tempfile.TemporaryFile())  # noqa: SIM115
        return created[-1]

    with closing(Spool(create_file)) as spool:
        for _ in range(26):
            spool.write(data)
        spool.flush()
        for number in range(26):
            assert Extent("a", number * len(data), len(data)).in_spool(spool).read() == data
    assert [file.closed for file in created] == [True]


def test_uploads_share_the_memory_and_give_it_back():
    def files_needed(uploads):
        created = []
        with ExitStack() as cleanup:
            for _ in range(uploads):
                spool = Spool(lambda: created.append(1) or io.BytesIO())
                cleanup.enter_context(closing(spool)).write(b"a")
        return len(created)

    assert [files_needed(8), files_needed(5)] == [3, 0]


def test_an_upload_cannot_read_what_an_earlier_one_left_in_memory():
    with closing(Spool(io.BytesIO)) as earlier:
        earlier.write(b"secret" * MIB)
    with closing(Spool(io.BytesIO)) as spool:
        spool.write(b"own")
        assert Extent("a", 0, 6 * MIB).in_spool(spool).read() == b"own"
        assert Extent("a", 6, MIB).in_spool(spool).read() == b""
        assert Extent("a", 0, 3).in_spool(earlier).read() == b""


def test_most_of_a_large_uploads_memory_is_freed():
    data = b"a" * MIB
    tracemalloc.start()
    with closing(Spool(io.BytesIO)) as spool:
        for _ in range(160):
            spool.write(data)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 65 * MIB < peak
