"""Fuzzes the MetaImage, NRRD and NIfTI headers: python tests/fuzz/fuzz_volume_headers.py SECONDS"""

from harness import POLICY, MvcnetError, fuzz, in_memory, read_scan

# isort: split
import tempfile
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

from mvcnet.scan.volume import open_volume
from tests.support.phantoms import volume

NAMES = ("a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.nii", "a.nii.gz")
IMAGE = sitk.Cast(volume(size=4), sitk.sitkInt16)
VOXELS = sitk.GetArrayFromImage(IMAGE).tobytes()
DATA_FILES = {"a.raw": VOXELS, "s1": VOXELS[:64], "s2": VOXELS[64:]}
# Fields that ITK does not write, each put in the place of some text that it does.
EDITS = {
    b"ElementDataFile = a.raw": [
        b"HeaderSize = -1\nElementNumberOfChannels = 1\nElementDataFile = a.raw",
        b"ElementDataFile = LIST\ns1\ns2",
        b"ElementDataFile = s%d 1 2 1",
        b"BinaryData = False\nElementDataFile = LOCAL\n" + b"-900 " * 64,
    ],
    b"data file: a.raw": [
        b'line skip: 0\nbyte skip: -1\nspace units: "mm" "mm" "mm"\nkey:=a\\nb\ndata file: a.raw',
        b"dimension: 4\nsizes: 2 4 4 2\nspace directions: none (1,0,0) (0,1,0) (0,0,1)\n"
        b"data file: LIST\ns1\ns2",
    ],
}


def target(data):
    name, header = NAMES[sum(data[:1]) % len(NAMES)], data[1:]
    read_scan({name: header} | DATA_FILES)
    others = [in_memory(*item) for item in DATA_FILES.items()]
    with suppress(MvcnetError):
        mask = open_volume(in_memory(name, header), others, POLICY.limits)
        assert mask.voxels().shape == (mask.layers, *mask.shape)


def seeds(folder):
    for number, name in enumerate(NAMES):
        for compressed in (False, True):
            sitk.WriteImage(IMAGE, folder / name, compressed)
            seed = bytes([number]) + (folder / name).read_bytes()
            yield seed
            yield from (
                seed.replace(old, new) for old in EDITS if old in seed for new in EDITS[old]
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as written:
        corpus = list(seeds(Path(written)))
    fuzz(target, corpus)
