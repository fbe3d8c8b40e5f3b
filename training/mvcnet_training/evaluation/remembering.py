"""An inherited outliner is the same in every fold, so it need outline each field only once."""

import hashlib

import torch
from torch import Tensor

from mvcnet_training.networks.outliner import Outliner


class RememberingOutliner(Outliner):
    """A copy of a trained outliner, which keeps its answers for the first `capacity` fields."""

    def __init__(self, trained: Outliner, capacity: int) -> None:
        super().__init__()
        self.load_state_dict(trained.state_dict())
        self.eval()
        self._capacity = capacity
        self._answers: dict[bytes, tuple[Tensor, Tensor]] = {}

    def forward(self, field_hu: Tensor) -> tuple[Tensor, Tensor]:
        """Answer as the trained outliner does."""
        keys = [hashlib.sha256(field.tobytes()).digest() for field in field_hu.cpu().numpy()]
        answers = {key: self._answers[key] for key in keys if key in self._answers}
        new_rows = [row for row, key in enumerate(keys) if key not in answers]
        if new_rows:
            shares, scores = super().forward(field_hu[new_rows])
            for at, row in enumerate(new_rows):
                answers[keys[row]] = shares[at], scores[at]
        if len(self._answers) < self._capacity:
            self._answers |= answers
        all_shares, all_scores = zip(*(answers[key] for key in keys), strict=True)
        return torch.stack(all_shares), torch.stack(all_scores)
