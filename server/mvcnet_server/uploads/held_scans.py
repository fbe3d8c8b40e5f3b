"""Scans that are uploaded once and asked about often, in a folder that all workers share."""

import copy
import json
import os
import re
import secrets
import shutil
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter

from mvcnet.errors import Code, refusal
from mvcnet.scan import Policy, Scan, ScanFile, open_scan
from mvcnet.scan.archives import unpacked
from mvcnet.schema import HeldScan
from mvcnet_server.settings import Settings
from mvcnet_server.uploads.contents import Contents, read_contents, without_marks
from mvcnet_server.uploads.scratch import locked
from mvcnet_server.uploads.spool import Extent

_SPOOL, _INDEX, _OWNER, _CONTENTS = "upload", "index.json", "owner", "contents.json"
_CONTENTS_JSON = TypeAdapter(Contents)
_MOST_OPEN = 8
_SHARE_OF_ONE_KEY = 0.5  # of the room that the other keys leave


class HeldScans:
    """The uploads that are held. A key's least recently used make room for its new ones."""

    def __init__(self, root: Path, settings: Settings, policy: Policy) -> None:
        root.mkdir(exist_ok=True)
        self._root, self._settings, self._policy = root, settings, policy
        self._open: dict[tuple[str, str | None], Scan] = {}
        self._lock = threading.Lock()

    @contextmanager
    def receiving(self) -> Iterator[IO[bytes]]:
        """A spool to upload into, which is gone again unless `keep` accepts it."""
        folder = self._root / secrets.token_hex(16)
        folder.mkdir()
        try:
            with (folder / _SPOOL).open("w+b") as spool:
                yield spool
        finally:
            if not (folder / _INDEX).exists():
                shutil.rmtree(folder, ignore_errors=True)

    def keep(
        self, spool: IO[bytes], extents: Sequence[Extent], owner: int, with_marks: bool
    ) -> HeldScan:
        """Hold a finished upload for the key of this number, if it has a scan or marks in it."""
        folder = Path(spool.name).parent
        files = [extent.in_spool(spool) for extent in extents]
        contents = read_contents(files, with_marks, self._policy)
        (folder / _CONTENTS).write_bytes(_CONTENTS_JSON.dump_json(contents))
        (folder / _OWNER).write_text(str(owner))
        with locked(self._root):
            self._evict_for(folder, 0)
            (folder / _INDEX).write_text(json.dumps(list(map(astuple, extents))))
        return self.describe(folder.name)

    def describe(self, scan_id: str) -> HeldScan:
        """Say what a held upload has in it."""
        contents = self._contents(scan_id)
        return HeldScan(
            id=scan_id,
            expires_after_seconds=self._settings.held_scan_seconds,
            series=contents.series,
            mark_files=contents.mark_names,
        )

    @contextmanager
    def mark_groups(self, scan_id: str) -> Iterator[list[list[ScanFile]]]:
        """Open the mark files that were set aside, in the groups that are read together."""
        with ExitStack() as cleanup:
            files = unpacked(self.files(scan_id), self._policy, cleanup)
            groups = self._contents(scan_id).mark_groups
            yield [[files[place] for place in group] for group in groups]

    def _contents(self, scan_id: str) -> Contents:
        return _CONTENTS_JSON.validate_json((self.folder(scan_id) / _CONTENTS).read_bytes())

    def folder(self, scan_id: str) -> Path:
        """Find a held scan's folder, and renew the scan."""
        with suppress(FileNotFoundError):
            if re.fullmatch("[0-9a-f]{32}", scan_id):
                os.utime(self._root / scan_id / _INDEX)
                return self._root / scan_id
        raise refusal(
            Code.NOT_FOUND, "No scan is held under this id; it may have expired. Upload it again."
        )

    def files(self, scan_id: str) -> list[ScanFile]:
        """Open a held scan's files. The spool stays open as long as anything refers to them."""
        folder = self.folder(scan_id)
        extents = [Extent(*fields) for fields in json.loads((folder / _INDEX).read_text())]
        spool = open(os.open(folder / _SPOOL, os.O_RDONLY), "rb", closefd=False)  # noqa: SIM115
        weakref.finalize(spool, os.close, spool.fileno())
        return [extent.in_spool(spool) for extent in extents]

    def scan(self, scan_id: str, series_uid: str | None) -> Scan:
        """Open one series of a held scan. The last few stay open."""
        folder, key = self.folder(scan_id), (scan_id, series_uid)
        with self._lock:
            scan = self._open.pop(key, None)
        if scan is None:
            # A request may still be reading a scan that is deleted, so its last user closes it.
            with ExitStack() as cleanup:
                policy = replace(self._policy, scratch_dir=folder)
                files = unpacked(self.files(scan_id), policy, cleanup)
                files = without_marks(files, self._contents(scan_id).mark_groups)
                opened = cleanup.enter_context(open_scan(files, series_uid, policy))
                scan = copy.copy(opened)  # the stack itself keeps the original alive
                weakref.finalize(scan, cleanup.pop_all().close)
            self.make_room(folder, 0)
        with self._lock:
            self._open[key] = scan
            while len(self._open) > _MOST_OPEN:
                del self._open[next(iter(self._open))]
        return scan

    def delete(self, scan_id: str) -> None:
        """Delete a held scan now."""
        shutil.rmtree(self.folder(scan_id), ignore_errors=True)
        self.expire()

    def expire(self) -> None:
        """Delete the scans that nobody has used for too long, and forget all that are gone."""
        for used_at, folder in self._held():
            if time.time() - used_at > self._settings.held_scan_seconds:
                shutil.rmtree(folder, ignore_errors=True)
        with self._lock:
            self._open = {key: s for key, s in self._open.items() if (self._root / key[0]).exists()}

    def make_room(self, folder: Path, more_bytes: int) -> None:
        """Evict other scans of the same key until this one fits, with `more_bytes` to come."""
        with locked(self._root):
            self._evict_for(folder, more_bytes)

    def _evict_for(self, folder: Path, more_bytes: int) -> None:
        settings, size = self._settings, _size(folder) + more_bytes
        if size > settings.max_held_bytes:
            raise refusal(
                Code.UNPACKED_TOO_LARGE,
                f"The scan is larger than the {settings.max_held_bytes} bytes that the "
                "gateway holds in all.",
            )
        others = [other for _, other in sorted(self._held(), reverse=True) if other != folder]
        owner = _owner(folder)
        own = [other for other in others if _owner(other) == owner]
        foreign = [other for other in others if other not in own]
        free_bytes = settings.max_held_bytes - sum(map(_size, foreign))
        free_places = settings.max_held_scans - len(foreign)
        if size > free_bytes or free_places < 1:
            raise refusal(
                Code.OVERLOADED,
                "The gateway is full of scans that other keys uploaded. Try again later.",
            )
        # Since no key can evict another's scans, none may fill the store with its older ones.
        has_several_keys = len(settings.api_keys) + len(settings.read_only_api_keys) > 1
        share = _SHARE_OF_ONE_KEY if has_several_keys else 1
        for count, other in enumerate(own, 2):
            size += _size(other)
            if size > share * free_bytes or count > share * free_places:
                shutil.rmtree(other, ignore_errors=True)

    def _held(self) -> list[tuple[float, Path]]:
        found = []
        for folder in self._root.iterdir():
            with suppress(FileNotFoundError):
                found.append(((folder / _INDEX).stat().st_mtime, folder))
        return found


def _owner(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        return (folder / _OWNER).read_text()
    return None


def _size(folder: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in folder.rglob("*"))
    return 0
