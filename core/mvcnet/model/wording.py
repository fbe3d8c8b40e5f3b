"""A model's results in words, as the commands, the viewer and the reports show them."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict, Field

from mvcnet.model.coding import Coded
from mvcnet.schema import Measurements


class Attribute(BaseModel):
    """One of a model's side outputs, and how to speak of it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    scale: tuple[float, float]
    ends: tuple[str, str] = Field(description="A word for each end of the scale")
    words: dict[str, tuple[float, float]] = Field(
        default={}, description="The word for each span of values; the first that fits is used"
    )
    is_rating: bool = Field(default=False, description="Whether it grades the classes")
    code: Coded | None = Field(default=None, description="What it is called in DICOM")

    def word_for(self, value: float) -> str | None:
        """The word that describes a lesion with this value, if there is one."""
        fitting = (word for word, (low, high) in self.words.items() if low <= value <= high)
        return next(fitting, None)


def summary(
    scales: Sequence[Attribute], values: Mapping[str, float] | None, measured: Measurements | None
) -> str | None:
    """A lesion's type and size, as in "solid, spiculated, 30 x 22 mm, 6.5 ml"."""
    words = [s.word_for(values[s.name]) for s in scales if values and not s.is_rating]
    if measured:
        digits = 1 if measured.diameter_mm < 9.95 else 0
        axes = (f"{mm:.{digits}f}" for mm in (measured.diameter_mm, measured.short_axis_mm))
        words += [" \N{MULTIPLICATION SIGN} ".join(axes) + " mm", shown_volume(measured.volume_mm3)]
    return ", ".join(filter(None, words)) or None


def suspicion(scales: Sequence[Attribute], values: Mapping[str, float] | None) -> str | None:
    """The predicted rating, as in "high suspicion, predicted rating 4.5 of 5"."""
    for scale in scales:
        if values and scale.is_rating:
            value = round(values[scale.name], 1)
            rating = f"predicted rating {value:.1f} of {scale.scale[1]:g}"
            return ", ".join(filter(None, (scale.word_for(value), rating)))
    return None


def shown_probability(probability: float) -> float:
    """A probability as a person may see it: no model of a few hundred lesions is certain."""
    return min(max(round(probability, 2), 0.01), 0.99)


def shown_probabilities(probabilities: Mapping[str, float]) -> str:
    """All classes on one line, as in "benign <0.01, malignant >0.99"."""
    signs = {name: "<" * (p < 0.01) + ">" * (p > 0.99) for name, p in probabilities.items()}
    return ", ".join(
        f"{name} {signs[name]}{shown_probability(p):.2f}" for name, p in probabilities.items()
    )


def shown_volume(volume_mm3: float) -> str:
    """A volume in millilitres, or in cubic millimetres if it is less than one."""
    if volume_mm3 < 995:
        return f"{volume_mm3:.0f} mm\N{SUPERSCRIPT THREE}"
    return f"{volume_mm3 / 1000:.1f} ml"
