import struct

import pytest
from pydicom.uid import RLELossless

from mvcnet.scan.files import in_memory
from tests.support.checks import refused
from tests.support.phantoms import series, views_of
from tests.support.rewriting import recoded, to_bytes


@pytest.mark.parametrize(
    "header", [(2, 64, 0x7F000000), (2, 0x7F000000, 70), (2, 64, 8), (15, 64, 70)]
)
def test_segments_outside_an_rle_frame_are_refused_and_crash_nothing(header):
    files = [to_bytes(recoded(image, RLELossless)) for image in series()]
    start = files[12].rindex(struct.pack("<2I", 2, 64))
    files[12] = files[12][:start] + struct.pack("<3I", *header) + files[12][start + 12 :]
    with refused("damaged_file", "12.dcm"):
        views_of([in_memory(f"{number}.dcm", data) for number, data in enumerate(files)])
