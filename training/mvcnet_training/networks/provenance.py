"""What a checkpoint records of how it was made, so that no evaluation can mislead about it."""

from pydantic import Field

from mvcnet_training.recipes.recipe import Part


class Origin(Part):
    """Hashes of what a model was trained from. An evaluation of the model has the same."""

    recipe: str  # without its name and codes; with the initial model and the choice of outliner
    table: str  # the lesions with their labels, and the whole scans


class Provenance(Part):
    """A model's origin, and all that it and the models before it were trained on."""

    origin: Origin
    labels: dict[str, str] = Field(default={}, description="How the table's labels were mapped")
    scans: tuple[str, ...] = ()  # hashes of UIDs and of voxels
    patients: tuple[str, ...] = ()  # hashes of ids; an export drops them, as ids can be guessed
    has_shipped_ancestor: bool = False
    has_unknown_ancestor: bool = False  # one that left no record of its lesions
