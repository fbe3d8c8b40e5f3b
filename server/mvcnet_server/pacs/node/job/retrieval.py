"""Gets instances of one series: those that were sent already, a chosen few, or all."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.dicom import elements as tags
from mvcnet_server.pacs.node.dimse import SUCCESS, Archive, Delivery, SeriesKey, syntaxes

# Archives keep these in their index. Others would have them open each file.
_LISTED = (
    tags.SOP_INSTANCE_UID, tags.ACQUISITION_NUMBER, tags.INSTANCE_NUMBER, tags.POSITION,
    tags.ORIENTATION,
)  # fmt: skip
_INSTANCE_COUNT = 0x00201209
_SOME_FAILED, _OUT_OF_RESOURCES = 0xB000, (0xA701, 0xA702)
_MOST_UNDELIVERED = 10


class Retrieval:
    """A series of the PACS. `files` has the instances that are at hand, by their UIDs."""

    def __init__(
        self, archive: Archive, series: SeriesKey, held: Mapping[str, Path], folder: Path
    ) -> None:
        self.series, self.files = series, dict(held)
        self.is_exhausted = False  # the PACS has sent all that it can
        self.undelivered = 0  # and this many instances it could not send
        self._archive, self._folder, self._names = archive, folder, count()
        self._syntaxes_known: set[str] = set()
        self._status, self._takes_uids = SUCCESS, True
        self._disk_error: OSError | None = None

    @cached_property
    def listing(self) -> dict[str, dict[int, bytes]] | None:
        """What the PACS says of each instance, by its UID; None if it lists no instances."""
        matches = self._archive.find(self.series, "IMAGE", _LISTED)
        if matches:
            listing = {tags.text(match.get(tags.SOP_INSTANCE_UID)): match for match in matches}
            return None if "" in listing else listing
        return {} if self._summaries == [] else None

    @property
    def is_listed_whole(self) -> bool:
        """Whether the PACS's own count proves the listing complete. Some cut theirs short."""
        counts = [tags.text(summary.get(_INSTANCE_COUNT)) for summary in self._summaries or ()]
        return bool(self.listing) and counts == [str(len(self.listing or ()))]

    @cached_property
    def _summaries(self) -> list[dict[int, bytes]] | None:
        return self._archive.find(self.series, "SERIES", [_INSTANCE_COUNT])

    def fetch(self, uids: Iterable[str]) -> None:
        """Get these instances: alone where the PACS can do that, or else with all the others."""
        wanted = [uid for uid in uids if uid not in self.files]
        if wanted and not self.is_exhausted:
            self._ask(wanted)
            if any(uid not in self.files for uid in wanted):
                self.fetch_all()

    def fetch_all(self) -> None:
        """Get every instance that the PACS can send, and refuse if it keeps more than a few."""
        if self.is_exhausted:
            return
        if self.listing is None:
            self._fetch_unlisted()
        else:
            self._fetch_listed(list(self.listing))
        if self.undelivered > min(_MOST_UNDELIVERED, len(self.files)):
            raise self.incomplete()
        if not self.files:
            raise refusal(
                Code.PACS_NOT_FOUND,
                "The PACS does not have the series that the mark refers to, in the mark's study.",
            )
        self.is_exhausted = True

    def incomplete(self) -> MvcnetError:
        """Build the refusal for a series of which the PACS kept instances back."""
        return refusal(
            Code.PACS_PARTIAL_REPLY,
            f"The PACS did not send the whole series (status 0x{self._status:04X}). Its log "
            "should say why.",
        )

    def _fetch_listed(self, uids: Sequence[str]) -> None:
        def missing() -> list[str]:
            return [uid for uid in uids if uid not in self.files]

        def lacks_few() -> bool:
            return len(missing()) < len(uids) / 2

        def ask_for_missing(syntax: str | None = None) -> None:
            if missing():
                self._ask(missing() if lacks_few() and self._takes_uids else None, syntax)

        if lacks_few():
            ask_for_missing()
        if missing():
            self._ask(None)
        # Orthanc stops at the first instance that it cannot send, such as one of a strange class.
        failures = 0
        for uid in missing():
            if failures <= _MOST_UNDELIVERED:
                self._ask([uid])
                failures += uid not in self.files
        for syntax in self._other_syntaxes():
            ask_for_missing(syntax)
        self.undelivered = len(missing())

    def _fetch_unlisted(self) -> None:
        before, delivery = len(self.files), self._ask(None)
        for syntax in self._other_syntaxes():
            if delivery.failures and len(self.files) - before < delivery.failures:
                delivery = self._ask(None, syntax)
        has_sent_any = len(self.files) > before or delivery.failures
        could_not = delivery.status in _OUT_OF_RESOURCES
        if (has_sent_any or could_not) and delivery.status not in (SUCCESS, _SOME_FAILED):
            raise self.incomplete()  # it stopped, and nothing tells how much is left
        self.undelivered = delivery.failures

    def _other_syntaxes(self) -> list[str]:
        """An archive that cannot transcode may still pick a syntax in which a file is not."""
        known = [syntax for syntax in syntaxes.READABLE if syntax in self._syntaxes_known]
        return known if any(syntax not in syntaxes.PLAIN for syntax in known) else []

    def _ask(self, uids: Sequence[str] | None, syntax: str | None = None) -> Delivery:
        delivery = Delivery(self.series, self._keep, syntax, self._syntaxes_known)
        try:
            if uids is None or self._takes_uids:
                self._archive.retrieve(delivery, uids)
        except MvcnetError as error:
            if uids is None or error.code != Code.PACS_UNREACHABLE:
                raise
            self._takes_uids = False  # if it is gone, asking for the series will show that
        if self._disk_error:
            detail = f"The node cannot write to its data_dir: {self._disk_error.strerror}."
            raise refusal(Code.STORAGE_UNAVAILABLE, detail) from self._disk_error
        self._status = delivery.status or self._status
        return delivery

    def _keep(self, uid: str, data: bytes) -> None:
        if uid not in self.files:
            path = self._folder / f"{next(self._names)}.dcm"
            try:
                path.write_bytes(data)
            except OSError as error:  # the PACS is told, but it is not at fault
                self._disk_error = error
                raise
            self.files[uid] = path
