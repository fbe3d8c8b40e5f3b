"""Finds the files that may hold marks, in folders and archives as other programs leave them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mvcnet.errors import MvcnetError
from mvcnet.scan import Policy, ScanFile, ScanSource
from mvcnet.scan.archives import unpacked
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.files import base_name
from mvcnet.scan.opening import scan_files
from mvcnet.scan.volume import VOLUME_SUFFIXES

# Archives go by their endings here, since a workbook is a zip too.
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz")
_CLUTTER_SUFFIXES = (
    ".ds_store", "thumbs.db", "desktop.ini", "dicomdir", ".png", ".jpg", ".jpeg", ".pdf", ".html",
    ".md", ".log", ".npz", ".pkl", ".stl", ".mrml",
)  # fmt: skip
_MARK_MODALITIES = ("SEG", "RTSTRUCT", "SR")
_JSON_START_BYTES = 1 << 20


@contextmanager
def annotation_files(source: ScanSource, policy: Policy) -> Iterator[list[ScanFile]]:
    """List a source's files, with its archives opened and without what only lies beside marks.

    Where nothing else would be left, that is kept, so that its reader can say what it is.
    """
    given = list(scan_files(source))
    with ExitStack() as cleanup:
        files = [file for file in given if not _is_archive(file)]
        files += unpacked(filter(_is_archive, given), policy, cleanup)
        wanted = [file for file in files if len(files) == 1 or not _is_bystander(file)]
        yield wanted or files[:1]


def _is_archive(file: ScanFile) -> bool:
    name = file.name.lower()
    return name.endswith(_ARCHIVE_SUFFIXES) and not name.endswith(VOLUME_SUFFIXES)


def _is_bystander(file: ScanFile) -> bool:
    """Whether a file is plainly of a kind that holds no marks, and not just damaged."""
    name = base_name(file.name).lower()
    if name.startswith(("._", "~$")) or name.endswith(_CLUTTER_SUFFIXES):  # macOS's and Excel's
        return True
    if name.endswith(".json") and not name.endswith(".mrk.json"):
        with file.open() as stream:
            start = stream.read(_JSON_START_BYTES)
        return b"markups" not in start.replace(b"\0", b"")  # in UTF-16 too
    try:
        header = tags.read_elements(file, before=tags.MODALITY + 1)
    except MvcnetError:
        return False
    return header is not None and header.text(tags.MODALITY) not in ("", *_MARK_MODALITIES)
