"""Fuzzes the reading of zip, tar and gzip: python tests/fuzz/fuzz_archives.py SECONDS"""

from harness import fuzz, read_scan

# isort: split
import gzip
import io
import tarfile
import zipfile

from tests.support.phantoms import series
from tests.support.rewriting import multi_frame, to_bytes, zipped

IMAGES = series(depths=(-2, 0, 2), size=(8, 8))
SLICES = {f"ct/{number}.dcm": to_bytes(image) for number, image in enumerate(IMAGES)}


def tarred(form):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=form) as archive:
        for name, data in SLICES.items():
            entry = tarfile.TarInfo("ü" * 60 + name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def target(data):
    read_scan({"download": data})
    # A checksum would stop nearly every change to a packed archive before its contents are read.
    read_scan({"a.zip": zipped({"inner.gz": gzip.compress(data, 1)})})


if __name__ == "__main__":
    tars = [tarred(tarfile.GNU_FORMAT), tarred(tarfile.PAX_FORMAT)]
    zips = [zipped(SLICES), zipped(SLICES, zipfile.ZIP_DEFLATED), zipped({"a.zip": zipped(SLICES)})]
    gzips = [gzip.compress(data) for data in (tars[0], to_bytes(multi_frame(IMAGES)))]
    fuzz(target, tars + zips + gzips)
