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
    classes: tuple[str, ...]  # of two, the second is the positive one
    scored_folds: Sequence[int] | None = None
    seen: frozenset[str] = frozenset()  # the patients whom the model, or its start, was trained on
    scores_seen: bool = False

    @property
    def left_out(self) -> frozenset[str]:
        """The patients who may be trained on, but are never scored."""
        return frozenset() if self.scores_seen else self.seen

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
        if any(example.fold is not None for example in self.examples):
            self._check_given_folds()
            return np.array([example.fold for example in self.examples])
        top = dict(sorted((example.patient, example.label or "") for example in self.examples))
        shuffled = np.random.default_rng(0).permutation(list(top))
        dealt = {p: turn % FOLDS for turn, p in enumerate(sorted(shuffled, key=top.__getitem__))}
        return np.array([dealt[patient] for patient in self.patients])

    def _check_given_folds(self) -> None:
        firsts: dict[str, Example] = {}
        for example in self.examples:
            first = firsts.setdefault(example.patient, example)
            if example.fold is None or example.fold != first.fold:
                fault = f"{example.patient_id} has none or two"
                if first.patient_id != example.patient_id:
                    fault = f"{first.patient_id} and {example.patient_id} are tied by one scan"
                raise refusal(
                    Code.INVALID_TABLE,
                    f"Give every patient exactly one fold, or none a fold: {fault}.",
                )

    def held_out(self) -> list[Array]:
        """For each fold that is scored, which of its lesions are."""
        folds, truth = self.folds, self.truth
        masks = [folds == fold for fold in self.scored_folds or np.unique(folds)]
        if any(not mask.any() or len(set(truth[~mask]) - {-1}) < 2 for mask in masks):
            raise refusal(
                Code.INVALID_TABLE,
                "Each fold needs lesions, and two classes in the other folds. So at least two "
                "classes need two patients each, and --folds names only folds that the table has.",
            )
        is_new = np.array([example.patient not in self.left_out for example in self.examples])
        if not is_new.all() and len(set(truth[np.any(masks, axis=0) & is_new]) - {-1}) < 2:
            left = "The others do not hold two classes" if is_new.any() else "None is left to score"
            raise refusal(
                Code.INVALID_TABLE,
                f"The model of --init or --model was trained on the patients of {(~is_new).sum()} "
                f"of these {len(truth)} lesions, going by their ids and scans. {left}. For fair "
                "figures, give it other patients, or leave that option out to cross-validate a "
                "network that is trained from scratch. To see the report anyway, add --keep-seen; "
                "its figures will be too good. `mvcnet train` and `mvcnet export` work without an "
                "evaluation.",
            )
        return [mask & is_new for mask in masks if (mask & is_new).any()]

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
        tried = [b for b in tried if b.patient not in self.left_out]
        return [b for b in backgrounds if b not in tried], tried
