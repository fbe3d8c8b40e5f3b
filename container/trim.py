"""Deletes the parts of an image's installed wheels that mvcnet never loads.

Bytecode stays, because the image's user cannot write it and would compile at every start.
"""

import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import imagecodecs

from mvcnet.scan.dicom.codecs import _CODECS

_PACKAGES = Path(imagecodecs.__file__).parents[1]
_UNUSED = (
    "*/**/tests",
    "sqlalchemy/testing",
    # Arrow's C++ headers, its RPC system and its cloud stores. Tables are local files.
    "pyarrow/include",
    "pyarrow/src",
    "pyarrow/*flight*",
    *(f"pyarrow/_{store}fs.*.so" for store in ("azure", "gcs", "s3")),
    *(f"pyarrow/libarrow_{store}.so*" for store in ("azure", "gcs", "s3")),
    # The C library is a second copy of what the Python module holds.
    "onnxruntime/capi/libonnxruntime.so*",
    *(f"onnxruntime/{tools}" for tools in ("quantization", "tools", "transformers")),
    # Pictures are PNG.
    "PIL/_avif.*.so",
    "pillow.libs/libavif*",
)
# These are mostly debugging symbols. A library that auditwheel has rewritten may not survive strip,
# so only those with no bundled dependencies are listed.
_UNSTRIPPED = (
    "imagecodecs/_imcd.*.so",
    "ml_dtypes/*.so",
    "rapidjson.*.so",
    "sqlalchemy/*/*.so",
    "uvloop/*.so",
    "yaml/*.so",
)


def _unused_codecs() -> Iterator[Path]:
    """List the libraries of imagecodecs that are not loaded with the decoders of DICOM."""
    for codec in _CODECS.values():
        if not getattr(imagecodecs, codec.upper()).available:
            raise SystemExit(f"imagecodecs cannot load its {codec} decoder.")
    loaded = Path("/proc/self/maps").read_text()
    libraries = _PACKAGES.glob("imagecodecs*/*.so*")
    return (path for path in libraries if f"/{path.name}\n" not in loaded)


def _matching(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in _PACKAGES.glob(pattern)]


def main() -> None:
    """Trim the packages of the Python that runs this."""
    subprocess.run(["strip", "--strip-debug", *_matching(_UNSTRIPPED)], check=True)
    for path in [*_matching(_UNUSED), *_unused_codecs()]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
