"""The reference lesions that come with a model: facts, search vectors and perhaps pictures."""

import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, TypeAdapter

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array

_FACTS_FILE = "reference_lesions.json"
_VECTORS_FILE = "reference_vectors.safetensors"
_PICTURES_FILE = "reference_pictures.zip"


class ReferenceLesion(BaseModel):
    """What a repository says of one of its lesions."""

    id: str
    patient_key: str
    scan_hash: str
    label: str | None
    diameter_mm: float
    rating: float | None


_LIST = TypeAdapter(list[ReferenceLesion])


@dataclass(frozen=True)
class Reference:
    """A model's reference lesions, and a search vector for each."""

    lesions: Sequence[ReferenceLesion]
    vectors: Array
    has_pictures: bool = False

    def write(self, repository: Path) -> None:
        """Write the facts and the vectors into a model repository."""
        lines = ",\n".join(lesion.model_dump_json() for lesion in self.lesions)
        (repository / _FACTS_FILE).write_text(f"[\n{lines}\n]\n", encoding="utf-8")
        tensors = {"search_vectors": np.ascontiguousarray(self.vectors)}
        (repository / _VECTORS_FILE).write_bytes(safetensors.numpy.save(tensors))


def read_reference(repository: Path) -> Reference:
    """Read a model repository's reference lesions."""
    return Reference(
        _LIST.validate_json((repository / _FACTS_FILE).read_bytes()),
        safetensors.numpy.load_file(repository / _VECTORS_FILE)["search_vectors"],
        (repository / _PICTURES_FILE).exists(),
    )


def write_pictures(repository: Path, pictures: Iterable[bytes]) -> None:
    """Store a PNG for each reference lesion, in their order."""
    with zipfile.ZipFile(repository / _PICTURES_FILE, "w") as archive:
        for number, picture in enumerate(pictures, 1):
            archive.writestr(zipfile.ZipInfo(f"{number}.png"), picture)  # with no date


def read_picture(repository: Path, number: int) -> bytes:
    """The PNG of the reference lesion with this number, from 1."""
    try:
        with zipfile.ZipFile(repository / _PICTURES_FILE) as archive:
            return archive.read(f"{number}.png")
    except FileNotFoundError, KeyError:
        raise refusal(Code.NOT_FOUND, "The model has no picture with this number.") from None
