"""Turns whatever a caller has (paths, datasets, an image, an upload) into a Scan."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from mvcnet.errors import Code, refusal
from mvcnet.scan.base import Scan
from mvcnet.scan.dicom import DicomScan, SeriesIndex
from mvcnet.scan.files import ScanFile, files_on_disk, in_memory, unzipped
from mvcnet.scan.policy import Policy
from mvcnet.scan.volume import VOLUME_SUFFIXES, VolumeFile, VolumeImage, stage_volume
from mvcnet.schema import SeriesSummary

if TYPE_CHECKING:
    from pydicom import Dataset
    from SimpleITK import Image

_Item: TypeAlias = "str | os.PathLike[str] | Dataset | ScanFile"
ScanSource: TypeAlias = "_Item | Iterable[_Item] | Image | Scan"


@contextmanager
def open_scan(
    source: ScanSource, series_uid: str | None = None, policy: Policy | None = None
) -> Iterator[Scan]:
    """Open a folder, files, a zip, a volume, pydicom datasets or an ITK image as a Scan."""
    policy = policy or Policy()
    if isinstance(source, Scan):
        yield source
    elif hasattr(source, "GetDirection"):
        yield VolumeImage(source, policy)
    else:
        with ExitStack() as cleanup:
            files = unzipped(scan_files(source), policy.limits, cleanup)
            yield _choose(files, series_uid, policy, cleanup)


def list_series(source: ScanSource, policy: Policy) -> list[SeriesSummary]:
    """List the scans that the files hold, the largest first."""
    with ExitStack() as cleanup:
        files = unzipped(scan_files(source), policy.limits, cleanup)
        if len(stacks := SeriesIndex(files, policy.limits).stacks()) > 1:
            return stacks
        scan = _choose(files, None, policy, cleanup)
        return stacks or [SeriesSummary(series_uid=None, description="", slices=scan.grid.shape[0])]


def scan_files(source: Any) -> Iterator[ScanFile]:
    """List the files of paths, datasets and collections of them."""
    if isinstance(source, ScanFile):
        yield source
    elif isinstance(source, str | os.PathLike):
        yield from files_on_disk(os.fspath(source))
    elif hasattr(source, "save_as"):
        yield _encoded(source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for item in source:
            yield from scan_files(item)
    else:
        raise refusal(
            Code.NO_SCAN,
            f"A {type(source).__name__} is not a scan. Give paths, pydicom datasets or a "
            "SimpleITK image.",
        )


def _encoded(dataset: "Dataset") -> ScanFile:
    buffer = io.BytesIO()
    dataset.save_as(buffer, implicit_vr=None if hasattr(dataset, "file_meta") else True)
    return in_memory(f"instance {dataset.get('InstanceNumber')}", buffer.getvalue())


def _choose(
    files: list[ScanFile], series_uid: str | None, policy: Policy, cleanup: ExitStack
) -> Scan:
    volumes = [file for file in files if file.name.lower().endswith(VOLUME_SUFFIXES)]
    if not volumes or (series_uid is not None and len(files) > len(volumes)):
        return DicomScan(files, series_uid, policy)
    if series_uid is not None:
        raise refusal(Code.SERIES_NOT_FOUND, "A volume file has no series_uid. Leave it out.")
    volume = volumes[0]
    if len(volumes) > 1 or SeriesIndex([f for f in files if f is not volume], policy.limits).series:
        names = ", ".join(repr(file.name) for file in volumes[:5])
        raise refusal(
            Code.AMBIGUOUS_SERIES,
            f"The files hold more than one scan, among them {names}. Send one volume alone, or "
            "name a DICOM series with series_uid.",
        )
    if volume.path is not None:
        return VolumeFile(volume.path, volume.name, policy)
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=policy.scratch_dir))
    return VolumeFile(str(stage_volume(volume, files, Path(folder))), volume.name, policy)


def files_to_upload(source: ScanSource) -> list[ScanFile]:
    """List a source's files, with the data file beside a lone .mhd or .nhdr header."""
    if isinstance(source, Scan) or hasattr(source, "GetDirection"):
        raise refusal(Code.NO_SCAN, "Only files and datasets can be uploaded whole.")
    files = list(scan_files(source))
    if len(files) == 1 and (path := files[0].path) and path.lower().endswith((".mhd", ".nhdr")):
        header = Path(path)
        beside = (p for p in header.parent.iterdir() if p.name.startswith(header.stem + "."))
        files += scan_files(p for p in beside if not p.name.lower().endswith(VOLUME_SUFFIXES))
    return files
