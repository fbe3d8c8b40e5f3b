"""The SDK's calls that keep a site's library."""

import logging
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

from mvcnet import pipeline
from mvcnet.geometry import Region
from mvcnet.marks import Marks, MarkSource
from mvcnet.marks.labellings import table_labellings
from mvcnet.printing import printable
from mvcnet.scan import Policy, ScanSource
from mvcnet.scan.opening import scan_files
from mvcnet.schema import Labelling, MarkChoice, StoredLesion
from mvcnet.schema.library import Addition, Import, ImportedLesion, LesionFilter
from mvcnet.tables import stored_side_mm
from mvcnet_client.call_arguments import Lesions, check_regions, listed, targets_of
from mvcnet_client.gateway import Gateway

_LOG = logging.getLogger("mvcnet")
_LESIONS_A_PAGE = 1000


class LibraryCalls:
    """The part of `Client` that adds, lists, changes and erases a site's lesions."""

    _gateway: Gateway

    def add_lesions(
        self,
        scan: ScanSource,
        lesions: Lesions = (),
        *,
        annotations: MarkSource | None = None,
        mark_names: Sequence[str] = (),
        diameter_mm: float | None = None,
        series_uid: str | None = None,
        label: str | None = None,
        patient_key: str | None = None,
        lesion_id: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> list[StoredLesion]:
        """Add lesions of a scan to the site's library. They are named as for `diagnose`.

        A lesion that is there already takes the `label`, `patient_key`, `lesion_id` or `metadata`
        given. Where one is not given, a lesion's own `id` or its row in a table serves.

        >>> (stored,) = client.add_lesions("ct.zip", lesion, label="hamartoma", patient_key="p7")
        """
        fields: dict[str, Any] = {} if metadata is None else {"metadata": metadata}
        addition = Addition(label=label, patient_key=patient_key, lesion_id=lesion_id, **fields)
        choice = MarkChoice(mark_names=mark_names)  # type: ignore[arg-type]  # takes any sequence
        choice.check_marks_given(annotations is not None)
        given = listed(lesions)
        each = [Labelling(lesion_id=lesion.id) for lesion in given]
        if not isinstance(annotations, Marks | None):
            files = list(scan_files(annotations))
            annotations, each = files, table_labellings(files, Policy(), choice.mark_names)
        targets = targets_of(given, annotations, diameter_mm, choice.mark_names)
        cut = pipeline.cut_lesions(scan, targets, stored_side_mm, series_uid)
        for mark in cut.passed_over:
            _LOG.warning("The mark %r is not added. %s", mark.name, printable(mark.reason))
        return self.add_regions(cut.regions, addition.with_each(each))

    def add_regions(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Add Regions that are already cut to the site's library.

        >>> from mvcnet.schema import Labelling
        >>> client.add_regions([region], Labelling(label="hamartoma"))
        """
        check_regions(regions, labelling, Labelling)
        return self._gateway.add_regions(regions, labelling)

    def list_lesions(
        self,
        label: str | None = None,
        *,
        patient_key: str | None = None,
        lesion_id: str | None = None,
        search: str | None = None,
        newest_first: bool = False,
    ) -> list[StoredLesion]:
        """List the site's lesions, or those with a label, patient key or own id, oldest first.

        `search` finds a part of any of these or of the library's id, in any case.

        >>> hamartomas = client.list_lesions("hamartoma")
        """
        wanted = LesionFilter(
            label=label,
            patient_key=patient_key,
            lesion_id=lesion_id,
            search=search,
            order="newest" if newest_first else "oldest",
        )
        found: list[StoredLesion] = []
        after: int | None = 0
        while after is not None:
            page = self._gateway.lesion_page(wanted, after, _LESIONS_A_PAGE)
            found += page.lesions
            after = page.next
        return found

    def get_lesion(self, lesion_id: str) -> StoredLesion:
        """Fetch what the library says of one lesion.

        >>> stored = client.get_lesion(stored.id)
        """
        return self._gateway.get_lesion(lesion_id)

    def get_region(self, lesion_id: str) -> Region:
        """Fetch the voxels that the library keeps of one lesion.

        >>> region = client.get_region(stored.id)
        """
        return self._gateway.get_region(lesion_id)

    def relabel_lesion(
        self,
        lesion_id: str,
        *,
        label: str | EllipsisType | None = ...,
        patient_key: str | EllipsisType | None = ...,
        own_id: str | EllipsisType | None = ...,
        metadata: dict[str, Any] | EllipsisType = ...,
    ) -> StoredLesion:
        """Change what the library says of a lesion. What is left out stays, and None clears.

        `lesion_id` is the library's id here, and `own_id` sets the site's own.

        >>> client.relabel_lesion(stored.id, label="carcinoid", patient_key=None)
        """
        fields: dict[str, Any] = {"label": label, "patient_key": patient_key, "metadata": metadata}
        fields["lesion_id"] = own_id
        labelling = Labelling(**{name: v for name, v in fields.items() if v is not ...})
        return self._gateway.relabel_lesion(lesion_id, labelling)

    def erase_lesion(self, lesion_id: str) -> None:
        """Erase a lesion, with its voxels and vectors, from the library.

        >>> client.erase_lesion(stored.id)
        """
        self._gateway.erase_lesion(lesion_id)


def import_regions(
    client: LibraryCalls, regions: Sequence[Region], table: Import
) -> list[ImportedLesion]:
    """Add those of a table's Regions that are new, and learn what became of each."""
    return client._gateway.import_regions(regions, table)
