"""The lesions that are scored, and their folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet_training.data.examples import Example
from mvcnet_training.data.wrong_points import Background

FOLDS = 5


@dataclass(frozen=True)
class Cohort:
    """Lesions with their classes, split into folds by patient."""

    examples: Sequence[Example]
    classes: tuple[str, ...]
    scored_folds: Sequence[int] | None = None

    @property
    def truth(self) -> Array:
        """Each lesion's class index; -1 where it has no label."""
        return np.array([self.classes.index(e.label) if e.label else -1 for e in self.examples])

    @property
    def patients(self) -> Array:
        """Each lesion's patient."""
        return np.array([example.patient for example in self.examples])

    @property
    def folds(self) -> Array:
        """The table's own folds, or else patients dealt out in turn within each class."""
        given = {(example.patient, example.fold) for example in self.examples}
        if {fold for _, fold in given} != {None}:
            if len(dict(given)) < len(given) or None in dict(given).values():
                raise refusal(
                    Code.INVALID_TABLE, "Give every patient exactly one fold, or none a fold."
                )
            return np.array([example.fold for example in self.examples])
        top = dict(sorted(zip(self.patients, self.truth, strict=True)))
        shuffled = np.random.default_rng(0).permutation(list(top))
        dealt = {p: turn % FOLDS for turn, p in enumerate(sorted(shuffled, key=top.__getitem__))}
        return np.array([dealt[patient] for patient in self.patients])

    def held_out(self) -> list[Array]:
        """For each fold that is scored, which lesions are in it."""
        folds = self.folds
        masks = [folds == fold for fold in self.scored_folds or np.unique(folds)]
        if any(not mask.any() or len(set(self.truth[~mask]) - {-1}) < 2 for mask in masks):
            raise refusal(
                Code.INVALID_TABLE, "Each fold needs lesions, and two classes in the other folds."
            )
        return masks

    def members(self, mask: Array) -> list[Example]:
        """The lesions that a mask selects."""
        return [self.examples[index] for index in np.flatnonzero(mask).tolist()]

    def numbers(self, column: str) -> Array:
        """A numeric column of the table, with NaN where it is empty."""
        return np.array([example.numbers.get(column, np.nan) for example in self.examples])

    def split(
        self, backgrounds: Sequence[Background], test: Array
    ) -> tuple[list[Background], list[Background]]:
        """The whole scans that a fold may train on, and those that it is tried on."""
        folds = self.folds
        fold_of = dict(zip(self.patients, folds, strict=True))
        strangers = dict.fromkeys(b.patient for b in backgrounds if b.patient not in fold_of)
        fold_of |= zip(strangers, cycle(np.unique(folds)))
        tried = [b for b in backgrounds if fold_of[b.patient] == folds[test][0]]
        return [b for b in backgrounds if b not in tried], tried
