"""Recipes: the data that describes a network and the stages that train it."""

import tomllib
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from mvcnet.errors import Code, explain, refusal
from mvcnet.geometry import ViewSpec
from mvcnet.model import Applicability
from mvcnet.model.coding import LESION, Coded
from mvcnet.model.wording import Attribute

NAMING_KEYS = {"name", "description", "finding", "finding_site"}  # they change no result
_BUILT_IN = files("mvcnet_training") / "recipes"


class Part(BaseModel):
    """A part of a recipe. An unknown key is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Block(Part):
    """Convolution without bias, batch norm, ReLU and perhaps a 3 x 3 max pool of stride 2."""

    channels: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    padding: int = 0
    pool: bool = False


class Architecture(Part):
    """The layers of an encoder and of its projector."""

    hu_windows: tuple[tuple[float, float], ...]  # one input channel each
    border_pixels: NonNegativeInt = 0  # left to the gate, which needs more surroundings
    blocks: tuple[Block, ...]
    projector: tuple[PositiveInt, ...]
    uses_diameter: bool = False
    uses_core_hu: bool = False  # each embedding ends with the HU at its view's centre


class Augmentation(Part):
    """How a lesion is varied each time that it is shown."""

    turn: bool = False  # turn and mirror the planes at random
    shift_mm: NonNegativeFloat = 0  # standard deviation on each axis
    thick_share: NonNegativeFloat = 0  # of lesions shown on slices of 2.5 to 5 mm
    sharpness: NonNegativeFloat = 0  # blur or sharpen by up to this
    noise_hu: NonNegativeFloat = 0
    low_dose_share: NonNegativeFloat = 0  # of lesions shown with up to 120 HU of a scanner's noise
    diameter_scale: tuple[PositiveFloat, PositiveFloat] = (1, 1)


class Stage(Part):
    """One run of the training loop."""

    objective: Literal["contrastive", "supervised"]
    encoders: Literal["private", "tied", "frozen"] = "private"
    epochs: PositiveInt
    min_steps: int = 0  # more epochs are run where few lesions would give fewer steps than this
    batch_size: int = Field(default=64, ge=2)
    views_per_step: int | None = Field(default=None, ge=2)
    optimizer: Literal["sgd", "adamw"] = "adamw"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    milestones: tuple[int, ...] | None = None  # epochs that divide the rate by 10; else a cosine
    temperature: PositiveFloat = 0.07
    positive_in_denominator: bool = True
    augmentation: Augmentation = Augmentation()
    # With it, a supervised stage also shows each lesion on its own slices and at its own dose, and
    # this is the weight of the difference between the two results.
    consistency: NonNegativeFloat = 0
    # It changes only rounding, so a run may resume on hardware that sets it otherwise.
    mixed_precision: bool = Field(default=True, repr=False)

    @property
    def is_paired(self) -> bool:
        """Whether each lesion is shown twice, to be judged alike."""
        return bool(self.consistency) and self.objective == "supervised" and self.is_augmented

    @property
    def is_augmented(self) -> bool:
        """Whether a lesion looks different each time."""
        return self.augmentation != Augmentation()


class LinearHead(Part):
    """A logistic regression that gives the head its weights, after any stages."""

    penalty: PositiveFloat = 1


class OutlinerTraining(Part):
    """How the outliner is trained, where the table has masks."""

    epochs: PositiveInt = 140
    min_steps: int = 1500
    learning_rate: PositiveFloat = 1.5e-2
    mixed_precision: bool = Field(default=True, repr=False)


class Rating(Part):
    """A column that grades two classes, for unlabelled lesions too."""

    column: str
    classes: tuple[str, str]  # below and above the midpoint
    midpoint: float
    steepness: PositiveFloat | None = None  # with it, the rating gives soft targets


class Recipe(Part):
    """A network, and the stages that train it."""

    name: str
    description: str = ""
    finding: Coded = LESION
    finding_site: Coded | None = None
    views: ViewSpec
    architecture: Architecture
    stages: tuple[Stage, ...] = ()
    linear_head: LinearHead | None = None
    fine_tuning: Stage | None = None  # takes the place of the supervised stages on request
    calibrate: bool = False  # scale the logits to fit the labels of patients held back
    rating: Rating | None = None
    side_tasks: tuple[str, ...] = ()  # columns to predict, where the table has them
    side_task_weight: NonNegativeFloat = 0
    attributes: dict[str, Attribute] = {}  # the side tasks that replies give, by their column
    outliner: OutlinerTraining | None = None  # with it, a table that has masks trains one
    applicability: Applicability = Applicability()  # what it leaves open follows from the lesions

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.stages or self.linear_head):
            raise ValueError("it needs stages or a linear_head")
        low, high = self.applicability.diameter_mm or (0, 1)
        if not 0 <= low < high:
            raise ValueError("applicability.diameter_mm runs from a smaller size to a larger one")
        return self

    def named(self, name: str | None, description: str | None) -> Self:
        """The recipe with the name and the description that are given."""
        words = {"name": name or self.name, "description": description or self.description}
        return self.model_copy(update=words)

    def fine_tuned(self) -> Self:
        """The recipe with `fine_tuning` in place of its supervised stages."""
        if self.fine_tuning is None:
            return self
        pretraining = [stage for stage in self.stages if stage.objective == "contrastive"]
        return self.model_copy(update={"stages": (*pretraining, self.fine_tuning)})

    def with_views(self, count: int) -> Self:
        """The recipe on its first `count` views."""
        if not 2 <= count <= len(self.views.names):
            raise refusal(Code.INVALID_SETTINGS, f"Give 2 to {len(self.views.names)} views.")
        views = self.views.model_copy(update={"names": self.views.names[:count]})
        return self.model_copy(update={"views": views})


def load_recipe(name: str, inherited: Recipe | None = None) -> Recipe:
    """A built-in recipe or a TOML file. The network of `inherited` replaces its own."""
    built_in = {
        entry.name.removesuffix(".toml"): entry
        for entry in _BUILT_IN.iterdir()
        if entry.name.endswith(".toml")
    }
    try:
        fields = _fields(built_in.get(name, Path(name)))
        if "extends" in fields:
            base = str(fields.pop("extends"))
            if base not in built_in:
                raise ValueError(f"it extends {base!r}, which is not built in")
            fields = _fields(built_in[base]) | fields
        if inherited is not None:
            architecture = inherited.architecture
            if "linear_head" in fields:
                measures = {"uses_diameter": True, "uses_core_hu": True}
                architecture = architecture.model_copy(update=measures)
            fields |= {"views": inherited.views, "architecture": architecture}
        elif not fields.keys() & {"views", "architecture"}:
            raise refusal(
                Code.INVALID_SETTINGS,
                f"The recipe {name} has no views and no architecture. Give it those, or name a "
                "model to start from with --init.",
            )
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise refusal(Code.INVALID_SETTINGS, f"The recipe {name}: {explain(error)}") from error
    except (OSError, ValueError) as error:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"The recipe {name} cannot be read: {error}. Name a TOML file, or one of "
            f"{', '.join(sorted(built_in))}.",
        ) from error


def _fields(file: Traversable) -> dict[str, Any]:
    return tomllib.loads(file.read_text(encoding="utf-8-sig"))
