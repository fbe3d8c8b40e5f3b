"""A small network that tells a lesion's surroundings in HU from shifted or rescaled values."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_VALUE_SCORE = 0.5
_LEVELS_HU = (*range(-1015, -500, 30), *range(-480, 420, 50), 500, 700, 1000, 1400)
_SOFTNESS_HU = 12.0
_HIDDEN = 96


class ValueCheck(nn.Module):
    """It reads the histogram of the outliner's field, where lung and tissue have their places."""

    levels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("levels", torch.tensor(_LEVELS_HU).float(), persistent=False)
        self.layers = nn.Sequential(
            nn.Linear(3 * len(_LEVELS_HU) - 1, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, 1),
        )

    def features(self, field_hu: Tensor) -> Tensor:
        """The logarithms of the shares above, below and between the levels, with noise averaged."""
        values = functional.avg_pool3d(field_hu[:, None], 2).flatten(1)[:, None]
        above = ((values - self.levels[:, None]) / _SOFTNESS_HU).sigmoid().mean(2)
        shares = torch.cat([above, 1 - above, above[:, :-1] - above[:, 1:]], 1)
        return (shares.relu() + 1e-3).log() / 3 + 1

    def forward(self, field_hu: Tensor) -> Tensor:
        """From 0, values that are not HU, to 1."""
        logits: Tensor = self.layers(self.features(field_hu))
        return logits.sigmoid()[:, 0]
