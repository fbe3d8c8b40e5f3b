"""The reference lesions that come with a model: facts and search vectors, and no pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, TypeAdapter

from mvcnet.geometry import Array

_FACTS_FILE = "reference_lesions.json"
_VECTORS_FILE = "reference_vectors.safetensors"


class ReferenceLesion(BaseModel):
    id: str
    patient_key: str
    scan_hash: str
    label: str
    diameter_mm: float
    rating: float | None


_LIST = TypeAdapter(list[ReferenceLesion])


@dataclass(frozen=True)
class Reference:
    lesions: Sequence[ReferenceLesion]
    vectors: Array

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
    )
