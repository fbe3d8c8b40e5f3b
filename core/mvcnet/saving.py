"""Writes outputs whole or not at all, and never over what the user would lose.

An output is sealed with a digest of its writer, its path and its content. So a rerun knows its
own earlier output, and one that has been edited since is the user's. The seal is an extended
attribute, or on a file system without those, a file in the user's state folder.
"""

import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mvcnet.errors import Code, MvcnetError, refusal

_SEAL_ATTRIBUTE = "user.mvcnet.seal"
_PARTIAL = ".partial-"


@dataclass(frozen=True)
class Output:
    """A file or folder that the command `writer` is asked to write.

    `overwrite` lets it replace what it did not write. Nothing lets it replace one of `inputs`.
    """

    path: Path
    writer: str
    overwrite: bool = False
    inputs: Sequence[Path] = ()

    def check(self) -> None:
        """Refuse to replace what is not ours. Call it before long work; writing calls it too."""
        target = self.path.resolve()
        if not target.exists():
            return
        if not (target.is_file() or target.is_dir()):
            raise self._refusal("is neither a file nor a folder. Name another.")
        for source in filter(Path.exists, self.inputs):
            if source.samefile(target) or source.resolve().is_relative_to(target):
                raise self._refusal("is or holds an input of this command. Name another.")
        if self.overwrite or (target.is_dir() and not _entries(target)):
            return
        seal = _read_seal(target)
        if seal is None:
            raise self._refusal(
                f"exists, and is not known as an output of `mvcnet {self.writer}`. "
                "Name another, or add --overwrite."
            )
        if seal != self._seal(target):
            raise self._refusal(
                f"has changed since `mvcnet {self.writer}` wrote it, or is another command's. "
                "Name another, or add --overwrite."
            )

    @contextmanager
    def file(self) -> Iterator[Path]:
        """Yield a file to write, which takes the output's place once the block has succeeded."""
        target = self.path.resolve()
        if target.is_dir():
            raise self._refusal("is a folder. Name a file.")
        self.check()
        with claiming(target), explaining_full_disk(target), replacing(target) as partial:
            with explaining_full_disk(target):  # while the partial file still fills it
                yield partial
            self.check()  # the user may have saved a file there meanwhile
        _write_seal(target, self._seal(target))

    def write_bytes(self, content: bytes) -> None:
        """Write the output as a file with this content."""
        with self.file() as partial:
            partial.write_bytes(content)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty folder to fill, which replaces the whole output once the block ends."""
        target = self.path.resolve()
        if target.is_file():
            raise self._refusal("is a file. Name a folder.")
        self.check()
        stays = target.exists() and not _can_be_moved(target)
        scratch = (target if stays else target.parent) / f"{_PARTIAL}{target.name}"
        draft, old = scratch / "new", scratch / "old"
        with _working_in(scratch, target), explaining_full_disk(scratch):
            draft.mkdir()
            yield draft
            for path in filter(Path.is_file, draft.rglob("*")):
                _flush(path)
            self.check()
            (_swap_entries if stays else _swap)(target, draft, old)
        _write_seal(target, self._seal(target))

    def _seal(self, target: Path) -> bytes:
        digest = hashlib.sha256(self.writer.encode())
        for path in _files(target):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(b"\0" + os.fsencode(path) + b"\0" + content)
        return digest.hexdigest().encode()

    def _refusal(self, reason: str) -> MvcnetError:
        return refusal(Code.OUTPUT_EXISTS, f"{self.path} {reason}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has succeeded.

    This is for a program's own files. A path that a user names is an `Output`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{path.name}")
    try:
        yield partial
        _flush(partial)
        with suppress(OSError):  # a private file stays private, where there is one
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def claiming(path: Path, lock_folder: Path | None = None) -> Iterator[None]:
    """Refuse if another run is writing `path`, and keep others from it until the block ends."""
    # A file of its own, since a lock on an SMB share also keeps its holder's other handles out.
    lock = (lock_folder or path.parent) / f"{_PARTIAL}{path.name}.lock"
    with explaining_full_disk(lock):
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("ab")
    with file:
        if not _take_lock(file.fileno()):
            reason = f"Another run is writing {path}. Wait for it, or name another output."
            raise refusal(Code.OUTPUT_EXISTS, reason)
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file
                lock.unlink()


def _take_lock(descriptor: int) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # on a file system that has no locks, go on without
            return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """Turn a failure to write at `path` into a refusal that says so, if its disk is full."""
    try:
        yield
    except MvcnetError:
        raise
    except Exception as error:  # torch and safetensors each raise their own kind
        folder = next(filter(Path.is_dir, path.absolute().parents))
        says_so = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if not says_so and shutil.disk_usage(folder).free:
            raise
        raise refusal(
            Code.STORAGE_UNAVAILABLE,
            f"The disk that holds {folder} is full. Make room, and run this again.",
        ) from error


@contextmanager
def _working_in(scratch: Path, target: Path) -> Iterator[None]:
    """Claim a folder's scratch folder, clear it of what a killed run left, and remove it after."""

    def clear() -> None:
        for path in filter(Path.is_dir, scratch.iterdir()):
            shutil.rmtree(path, ignore_errors=True)

    try:
        with claiming(target, scratch):
            clear()
            try:
                yield
            finally:
                clear()
    finally:
        with suppress(OSError):  # it is not empty if it is another run's
            scratch.rmdir()


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name != f"{_PARTIAL}{folder.name}")


def _files(target: Path) -> list[Path]:
    tops = _entries(target) if target.is_dir() else [target]
    return [path for top in tops for path in (top, *sorted(top.rglob("*"))) if path.is_file()]


def _can_be_moved(folder: Path) -> bool:
    """A container's volume cannot be, and the working folder would leave its shell behind."""
    return not (folder.is_mount() or folder == Path.cwd()) and os.access(folder.parent, os.W_OK)


def _swap(target: Path, draft: Path, old: Path) -> None:
    try:
        if target.exists():
            shutil.copymode(target, draft)
            target.rename(old)
        draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)


def _swap_entries(target: Path, draft: Path, old: Path) -> None:
    """Folders come first, so that no table or manifest is there before what it lists."""
    old.mkdir()
    for path in sorted(_entries(target), key=Path.is_dir):
        path.rename(old / path.name)
    for path in sorted(draft.iterdir(), key=Path.is_file):
        path.rename(target / path.name)


def _seal_file(target: Path) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "mvcnet", "seals", hashlib.sha256(os.fsencode(target)).hexdigest())


def _read_seal(target: Path) -> bytes | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(target, _SEAL_ATTRIBUTE)
    with suppress(OSError):
        return _seal_file(target).read_bytes()
    return None


def _write_seal(target: Path, seal: bytes) -> None:
    """An output that cannot be sealed is still good; replacing it then takes --overwrite."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(target, _SEAL_ATTRIBUTE, seal)
            return
    with suppress(OSError):
        _seal_file(target).parent.mkdir(parents=True, exist_ok=True)
        _seal_file(target).write_bytes(seal)
