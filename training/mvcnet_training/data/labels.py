"""Maps a table's labels to a model's classes, and says which class is the positive one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mvcnet.errors import Code, refusal
from mvcnet_training.data.examples import Example
from mvcnet_training.recipes.recipe import Rating


def parse_mapping(pairs: Sequence[str]) -> dict[str, str]:
    """Read pairs such as "0=benign". With nothing after the sign, the label is dropped."""
    mapping: dict[str, str] = {}
    for pair in pairs:
        label, sign, name = (part.strip() for part in pair.rpartition("="))
        if not (label and sign) or mapping.setdefault(_plain(label), name) != name:
            raise refusal(
                Code.INVALID_SETTINGS,
                f"--labels has {pair!r}. Give each label once, as in 0=benign 1=malignant.",
            )
    return mapping


def check_mapping(examples: Sequence[Example], mapping: Mapping[str, str]) -> None:
    """Refuse to map a label that no lesion has, which is most likely misspelt."""
    labels = {_plain(example.label) for example in examples if example.label}
    absent = sorted(set(mapping) - labels)
    if absent:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"--labels maps {absent[0]!r}, but the table's labels are {', '.join(sorted(labels))}.",
        )


def relabelled(
    examples: Sequence[Example], mapping: Mapping[str, str], classes: Sequence[str] = ()
) -> list[Example]:
    """The lesions with their labels mapped. Labels that the mapping lacks stay as they are.

    Whole numbers are written without decimals, or else as in a trained model's `classes`.
    """
    labels = {example.label for example in examples if example.label}
    names = {label: label for label in labels}
    if all(re.fullmatch(r"-?\d+", _plain(label)) for label in labels):
        spellings = {_plain(name): name for name in classes}
        names = {label: spellings.get(_plain(label), _plain(label)) for label in labels}
    names = {label: mapping.get(_plain(label), name) for label, name in names.items()}
    return [replace(e, label=names[e.label] or None) if e.label else e for e in examples]


def _plain(label: str) -> str:
    """pandas writes 1 as 1.0 in a column that has an empty cell."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def with_positive_last(
    classes: tuple[str, ...], positive: str | None, rating: Rating | None
) -> tuple[str, ...]:
    """Order two classes as negative and positive, which is how every figure reads them."""
    if positive is not None and positive not in classes:
        positive = {_plain(name): name for name in classes}.get(_plain(positive), positive)
    if positive is not None and (positive not in classes or len(classes) != 2):
        raise refusal(
            Code.INVALID_SETTINGS,
            f"--positive names one of two classes, and the classes are {', '.join(classes)}.",
        )
    if len(classes) != 2:
        return classes
    spellings = {name.casefold(): name for name in classes}
    if positive is None and rating and set(rating.classes) == set(classes):
        positive = rating.classes[1]
    if positive is None and set(spellings) == {"benign", "malignant"}:
        positive = spellings["malignant"]
    if positive is None:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"Sensitivity and specificity depend on which of {classes[0]!r} and {classes[1]!r} is "
            "the positive class. Name it with --positive.",
        )
    return tuple(sorted(classes, key=lambda name: name == positive))
