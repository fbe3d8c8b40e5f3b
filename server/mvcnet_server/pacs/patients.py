"""Whether a mark and the images that it points at are of one patient."""

from collections.abc import Iterable
from typing import IO, BinaryIO, cast

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from mvcnet.errors import Code, MvcnetError, refusal

_LAST_TAG = Tag("OtherPatientIDsSequence")
type PatientIds = frozenset[str]


def known_ids(values: Iterable[object]) -> PatientIds:
    """Gather a PatientID and then the patient's other IDs (PS3.3, C.7.1.1), without padding.

    An instance whose PatientID is empty, as the standard allows, names nobody.
    """
    own, *others = (str(value or "").strip(" \0") for value in values)
    return frozenset(filter(None, (own, *others)) if own else ())


def patient_ids(dataset: Dataset) -> PatientIds:
    """List the IDs that an instance gives its patient, or none if they cannot be read."""
    try:
        others = dataset.get("OtherPatientIDsSequence") or ()
        return known_ids(entry.get("PatientID") for entry in (dataset, *others))
    except Exception:  # pydicom's errors have no common base
        return frozenset()


def patient_ids_in(file: IO[bytes]) -> PatientIds:
    """Read a file as far as its patient's IDs."""
    try:
        start = read_partial(cast(BinaryIO, file), lambda tag, *_: tag > _LAST_TAG, force=True)
    except Exception:  # whoever reads the rest of the file says what is wrong with it
        return frozenset()
    return patient_ids(start)


def other_patient(of_mark: Iterable[PatientIds], of_images: PatientIds) -> MvcnetError | None:
    """Give the error for a mark of which any file names another patient than its images do."""
    if of_images and any(ids and ids.isdisjoint(of_images) for ids in of_mark):
        return refusal(
            Code.MARK_ON_OTHER_SCAN,
            "The PatientID of the mark, or of the SEG that it refers to, is not that of the "
            "images. Correct the files that are wrong, and send them again with the mark.",
        )
    return None
