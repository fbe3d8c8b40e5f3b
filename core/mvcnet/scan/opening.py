"""Turns whatever a caller has (paths, datasets, an image, an upload) into a Scan."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.archives import unpacked
from mvcnet.scan.base import Scan
from mvcnet.scan.dicom import DicomScan, SeriesIndex
from mvcnet.scan.files import ScanFile, files_on_disk, in_memory
from mvcnet.scan.policy import Policy
from mvcnet.scan.volume import VOLUME_SUFFIXES, VolumeFile, data_files_on_disk, open_volume
from mvcnet.scan.volume.memory import ARRAY_EXAMPLE, ScanArray, is_in_memory, open_in_memory
from mvcnet.schema import SeriesSummary

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Pair
    from pydicom import Dataset
    from SimpleITK import Image

type _Item = str | os.PathLike[str] | Dataset | ScanFile
type ScanSource = _Item | Iterable[_Item] | ScanArray | Image | Nifti1Pair | Scan


@contextmanager
def open_scan(
    source: ScanSource, series_uid: str | None = None, policy: Policy | None = None
) -> Iterator[Scan]:
    """Open a folder, files, archives, a volume, datasets or an image in memory as a Scan."""
    policy = policy or Policy()
    if isinstance(source, Scan):
        yield source
    elif is_in_memory(source):
        yield open_in_memory(source, policy)
    else:
        with ExitStack() as cleanup:
            files = unpacked(scan_files(source), policy, cleanup)
            yield _choose(files, series_uid, policy)


def list_series(source: ScanSource, policy: Policy) -> list[SeriesSummary]:
    """List the scans that the files hold, the largest first."""
    with ExitStack() as cleanup:
        files = unpacked(scan_files(source), policy, cleanup)
        if len(stacks := SeriesIndex(files, policy.limits).stacks()) > 1:
            return stacks
        scan = _choose(files, None, policy)
        return stacks or [SeriesSummary(series_uid=None, description="", slices=scan.grid.shape[0])]


def scan_files(source: Any) -> Iterator[ScanFile]:
    """List the files of paths, datasets and collections of them."""
    if isinstance(source, ScanFile):
        yield source
    elif isinstance(source, str | os.PathLike):
        yield from files_on_disk(os.path.expanduser(source))
    elif hasattr(source, "save_as"):
        yield _encoded(source)
    elif _may_list_files(source):
        for item in source:
            yield from scan_files(item)
    else:
        raise _wrong_type(source)


def _may_list_files(source: Any) -> bool:
    """Bytes, open files, dicts, tables, images and arrays of voxels can all be iterated too."""
    if isinstance(source, bytes | bytearray | io.IOBase | Mapping) or is_in_memory(source):
        return False
    return isinstance(source, Iterable) and len(getattr(source, "shape", [1])) == 1


def _wrong_type(source: object) -> MvcnetError:
    kind = type(source).__name__
    if hasattr(source, "columns"):
        remedy = "Give a table of lesions to diagnose_table."
    elif hasattr(source, "__array__"):
        remedy = (
            f"An array has no geometry, so state it: {ARRAY_EXAMPLE}. "
            "A mask is taken only as a file."
        )
    else:
        remedy = (
            "A scan is a path, a list of paths or of pydicom datasets, one SimpleITK image, one "
            "nibabel NIfTI image, or a numpy array in a ScanArray. Marks are paths or datasets."
        )
    return refusal(Code.NO_SCAN, f"The type {kind} is not taken here. {remedy}")


def _encoded(dataset: Dataset) -> ScanFile:
    buffer = io.BytesIO()
    dataset.save_as(buffer, implicit_vr=None if hasattr(dataset, "file_meta") else True)
    return in_memory(f"instance {dataset.get('InstanceNumber')}", buffer.getvalue())


def _choose(files: list[ScanFile], series_uid: str | None, policy: Policy) -> Scan:
    volumes = [file for file in files if file.name.lower().endswith(VOLUME_SUFFIXES)]
    if not volumes or (series_uid is not None and len(files) > len(volumes)):
        return DicomScan(files, series_uid, policy)
    if series_uid is not None:
        raise refusal(Code.SERIES_NOT_FOUND, "A volume file has no series_uid. Leave it out.")
    volume = volumes[0]
    others = [file for file in files if file is not volume]
    if len(volumes) > 1 or SeriesIndex(others, policy.limits).series:
        names = ", ".join(repr(file.name) for file in volumes[:5])
        raise refusal(
            Code.AMBIGUOUS_SERIES,
            f"The files hold more than one scan, among them {names}. Give one volume, or only "
            "the DICOM files.",
        )
    return VolumeFile(open_volume(volume, others, policy.limits), policy)


def files_to_upload(source: ScanSource) -> list[ScanFile]:
    """List a source's files, with the data files that its .mhd or .nhdr headers name."""
    if isinstance(source, Scan) or is_in_memory(source):
        raise refusal(Code.NO_SCAN, "Only files and datasets can be uploaded whole.")
    files = list(scan_files(source))
    named = []
    for file in files:
        # The gateway names the cause where a header is corrupt, or its data file is not there.
        with suppress(MvcnetError):
            named += data_files_on_disk(file)
    if not named:
        return files
    given = {os.path.realpath(file.path) for file in files if file.path}
    by_path = {os.path.realpath(data.path): data for data in named if data.path}
    return files + [data for path, data in by_path.items() if path not in given]
