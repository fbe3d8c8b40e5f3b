"""What the library keeps of a model's work on a lesion."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from mvcnet.errors import Code, MvcnetError
from mvcnet.geometry import Array, Region
from mvcnet.model import Assessment, Engine, Manifest, assess_each
from mvcnet.model.assessment import needs_more
from mvcnet.model.wording import summary
from mvcnet.schema import Measurements
from mvcnet.schema.library import Status

_TOO_SMALL = "The model needs more voxels than were kept. Add it again from the whole scan."


class Findings(BaseModel):
    """The fields of a stored lesion that depend on the model. They are stored as JSON."""

    status: Status
    reason: str | None = None
    measured: Measurements | None = None
    attributes: dict[str, float] | None = None
    summary: str | None = None


@dataclass(frozen=True, eq=False)
class Embedding:
    """A lesion's findings, and its search vector if it may be a neighbour."""

    findings: Findings
    vector: Array | None = None


def embed(engine: Engine, regions: Sequence[Region]) -> list[Embedding]:
    """Run the model on Regions. One that the model cannot take keeps no other from its turn."""
    try:
        return [_embedding(found, engine.manifest) for found in assess_each(engine, regions)]
    except MvcnetError as error:
        if error.code != Code.INVALID_LESION:
            raise
        if len(regions) > 1:
            return [embed(engine, [region])[0] for region in regions]
        return [Embedding(Findings(status="abstained", reason=error.detail))]  # it has no diameter


def _embedding(found: Assessment, manifest: Manifest) -> Embedding:
    if needs_more(found.abstention):
        return Embedding(Findings(status="too_small", reason=_TOO_SMALL))
    attributes, abstention = found.attributes(manifest), found.abstention
    findings = Findings(
        status="abstained" if abstention else "searchable",
        reason=abstention.message if abstention else None,
        measured=found.measured,
        attributes=attributes,
        summary=summary(manifest.attributes, attributes, found.measured),
    )
    return Embedding(findings, None if abstention else found.outputs["search_vector"])
