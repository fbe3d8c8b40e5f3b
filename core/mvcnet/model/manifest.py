"""An exported model's manifest: all that is needed to use it."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mvcnet.errors import Code, explain, refusal
from mvcnet.geometry import Region, ViewSpec
from mvcnet.model.graphs import DIAMETER, LESION_SCORE, Graph
from mvcnet.schema import Abstention

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"


class Applicability(BaseModel):
    """The lesions and scans that a model answers for. A rule that is None does not apply."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    diameter_mm: tuple[float, float] | None = None
    max_spacing_mm: float | None = None
    min_lesion_score: float | None = Field(default=None, description="Of the model's gate")
    lesion_kind: str = "lesion"

    def judge(self, region: Region, lesion_score: float | None) -> Abstention | None:
        """Why the model does not apply to a lesion, or None if it does."""
        diameter, spacing = region.diameter_mm, region.coarsest_spacing_mm
        if self.diameter_mm and not self.diameter_mm[0] <= diameter <= self.diameter_mm[1]:
            return Abstention(
                code="diameter_out_of_range",
                message=f"The model applies to diameters of {self.diameter_mm[0]:g} to "
                f"{self.diameter_mm[1]:g} mm, and this is {diameter:g} mm.",
            )
        if self.max_spacing_mm and round(spacing, 1) > self.max_spacing_mm:
            return Abstention(
                code="spacing_out_of_range",
                message=f"The model applies to slices up to {self.max_spacing_mm:g} mm thick or "
                f"apart, and these reach {spacing:.1f} mm. Use a thinner reconstruction.",
            )
        if lesion_score is not None and lesion_score < (self.min_lesion_score or 0):
            return Abstention(
                code="no_lesion",
                message=f"The model sees no {self.lesion_kind} of this size at this point. Check "
                "the centre and its frame (LPS or RAS) in the preview.",
            )
        return None


class Manifest(BaseModel):
    """All that is needed to use an exported model."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[2] = 2
    name: str
    description: str
    fingerprint: str = Field(description="Of the weights and all that shapes their input")
    version: int = Field(description="The Triton model version; it follows from the fingerprint")
    classes: tuple[str, ...]
    views: ViewSpec
    hu_windows: tuple[tuple[float, float], ...] = Field(description="Applied inside the encoders")
    embedding_size: int
    search_vector_size: int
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
