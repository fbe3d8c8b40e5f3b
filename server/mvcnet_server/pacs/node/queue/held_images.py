"""Images that were sent to the node, kept for a while so that no mark need fetch them again."""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import SeriesKey


class HeldImages:
    """A private folder with a folder for each study, and in that one for each series."""

    def __init__(self, config: NodeConfig) -> None:
        self._root = config.data_dir / "images"
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.chmod(0o700)
        self._most_bytes = config.max_images_gb * 1e9
        self._lifetime_seconds = config.keep_images_minutes * 60
        self._lock = threading.Lock()
        self.size_bytes = _size(self._root)

    def keep(self, series: SeriesKey, uid: str, data: bytes) -> bool:
        """Put an instance safely on disk. If that would pass the limit, say so and keep nothing."""
        folder = self._folder(series)
        path, partial = folder / f"{quote(uid, safe='')}.dcm", folder / "partial"
        with self._lock:
            growth = len(data) - (path.stat().st_size if path.exists() else 0)
            if self.size_bytes + growth > self._most_bytes:
                return False
            changed = [folder] if folder.exists() else [folder, folder.parent, self._root]
            folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                _flush(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            self.size_bytes += growth
            for parent in changed:
                _flush(parent)
        return True

    def of(self, series: SeriesKey) -> dict[str, Path]:
        """List the held instances of a series by their UIDs."""
        return {unquote(path.stem): path for path in self._folder(series).glob("*.dcm")}

    def expire(self, needed_study_uids: Iterable[str]) -> int:
        """Delete the studies that have had their time, unless needed, and return how many."""
        needed = set(map(_name, needed_study_uids))
        oldest = time.time() - self._lifetime_seconds
        with self._lock:
            expired = [
                study
                for study in self._root.iterdir()
                if study.name not in needed
                and all(series.stat().st_mtime < oldest for series in study.iterdir())
            ]
            for study in expired:
                self.size_bytes -= _size(study)
                shutil.rmtree(study)
        return len(expired)

    def _folder(self, series: SeriesKey) -> Path:
        return self._root / _name(series.study_uid) / _name(series.series_uid)


def _name(uid: str) -> str:
    """A sender's UID may be any text, which must not steer a path."""
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.dcm"))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
