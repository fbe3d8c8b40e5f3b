"""An exported model's manifest: all that is needed to use it."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mvcnet.errors import Code, explain, refusal
from mvcnet.geometry import ViewSpec, needed_diameter
from mvcnet.model.applicability import Applicability
from mvcnet.model.coding import LESION, LUNG, NODULE, Coded
from mvcnet.model.graphs import DIAMETER, LESION_SCORE, Graph
from mvcnet.model.outliner_spec import OutlinerSpec
from mvcnet.model.wording import Attribute

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
_SHIPPED_IN_FORMAT_1 = "75245d62aa18b9bf0fe0918f1b3cac8058d34721600f704f9235b4e7d97d9381"


class Manifest(BaseModel):
    """All that is needed to use an exported model."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[2] = 2
    name: str
    description: str
    finding: Coded = Field(default=LESION, description="What a lesion that it answers for is")
    finding_site: Coded | None = Field(default=None, description="Where such a lesion lies")
    fingerprint: str = Field(description="Of the weights and all that shapes their input")
    version: int = Field(description="The Triton model version; it follows from the fingerprint")
    classes: tuple[str, ...]
    views: ViewSpec
    hu_windows: tuple[tuple[float, float], ...] = Field(description="Applied inside the encoders")
    embedding_size: int
    search_vector_size: int
    outliner: OutlinerSpec | None = Field(
        default=None, description="Without one, it needs diameters"
    )
    attributes: tuple[Attribute, ...] = ()
    graphs: tuple[Graph, ...] = Field(description="In the order in which they run")
    applicability: Applicability
    figures: dict[str, Any] = Field(description="Measured by cross-validation")

    @property
    def calls(self) -> dict[str, list[Graph]]:
        """The graphs, by the call that runs them."""
        found: dict[str, list[Graph]] = {}
        for graph in self.graphs:
            found.setdefault(graph.call, []).append(graph)
        return found

    def likely_side_mm(self, diameter_mm: float | None) -> float:
        """The side of a cube around a point that is enough for most lesions of this diameter."""
        if self.outliner is None:
            return self.widest_side_mm(diameter_mm)
        return self.outliner.likely_side_mm(diameter_mm)

    def widest_side_mm(self, diameter_mm: float | None) -> float:
        """The side of the cube around a point beyond which the model never looks."""
        if self.outliner is None:
            return self.views.cube_side_mm(needed_diameter(diameter_mm))
        return self.outliner.region_mm

    def graph_path(self, repository: Path, name: str) -> Path:
        """Where a graph's ONNX file lies."""
        return repository / name / str(self.version) / "model.onnx"


class ServedModel(Manifest):
    """A manifest as a gateway gives it."""

    runtime: dict[str, str] = Field(description="Where the engine, index and library run")


def shipped_repository() -> Path:
    """The folder of the shipped model: inside the wheel, or at the root of a checkout."""
    package = Path(__file__).parents[1]
    packaged = package / "model_repository"
    return packaged if packaged.is_dir() else package.parents[1] / "model_repository"


def read_manifest(repository: Path) -> Manifest:
    """Read a repository's manifest, of this format or an earlier one."""
    path = repository / MANIFEST_FILE
    try:
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
        if version == 1:
            fields |= {"format_version": FORMAT_VERSION, "graphs": _graphs_of_format_1(fields)}
            fields |= _codes_of_format_1(fields)
        elif version != FORMAT_VERSION:
            raise refusal(
                Code.INVALID_MODEL,
                f"{path} has format {version}; this release reads {FORMAT_VERSION}. Upgrade "
                "mvcnet.",
            )
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise refusal(Code.INVALID_MODEL, f"{path} is not valid: {explain(error)}") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise refusal(
            Code.INVALID_MODEL,
            f"{path} cannot be read ({error}). Name a folder that `mvcnet export` wrote.",
        ) from error


def _codes_of_format_1(fields: dict[str, Any]) -> dict[str, Coded]:
    """Format 1 had no codes, but a model could say that it was for lung nodules.

    The default recipe said so of any model, under the name of the shipped one. That proves nothing.
    """
    is_for_nodules = fields["applicability"]["lesion_kind"] == "lung nodule"
    is_borrowed = fields["name"] == "mvcnet-lidc" and fields["fingerprint"] != _SHIPPED_IN_FORMAT_1
    return {"finding": NODULE, "finding_site": LUNG} if is_for_nodules and not is_borrowed else {}


def _graphs_of_format_1(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Format 1 did not list its graphs, since they were always these."""
    names, pixels = fields["views"]["names"], fields["views"]["pixels"]
    classes = len(fields["classes"])
    views = {f"view_{name}": (pixels, pixels) for name in names}
    embeddings = {f"embedding_{name}": (fields["embedding_size"],) for name in names}
    verdict = {
        "probabilities": (classes,),
        "search_vector": (fields["search_vector_size"],),
        "view_scores": (len(names), classes),
        "base_scores": (classes,),
    }
    graphs: list[tuple[str, Any, Any]] = [
        (f"encoder_{name}", dict([view]), dict([embedding]))
        for name, view, embedding in zip(names, views.items(), embeddings.items(), strict=True)
    ]
    graphs.append(("head", embeddings | {DIAMETER: (1,)}, verdict))
    if fields["applicability"]["min_lesion_score"] is not None:
        graphs.append(("gate", views | {DIAMETER: (1,)}, {LESION_SCORE: (1,)}))
    return [dict(zip(("name", "inputs", "outputs"), graph, strict=True)) for graph in graphs]
