"""The gate: a small network that tells lesions from misplaced points."""

import torch
from torch import Tensor, nn

from mvcnet.geometry import ViewSpec

_LEVELS_HU = (-950, -850, -750, -600, -400, -150, -20, 150, 400)
_SOFTNESS_HU = 35.0
_RING_EDGES = (0.05, 0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.55, 0.7, 0.85, 1.0)  # of half the field
_MOST_PIXELS = 48
_HIDDEN = 128
MIN_LESION_SCORE = 0.7


class Gate(nn.Module):
    """It reads, for rings around the centre, the share of pixels above each of several HU.

    A nodule ends at about the same ring in all views; a vessel or a wall goes on in some.
    """

    rings: Tensor
    levels: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__()
        self.stride = -(-spec.pixels // _MOST_PIXELS)
        steps = ((torch.arange(spec.pixels) + 0.5) * 2 / spec.pixels - 1)[:: self.stride]
        ring = torch.bucketize(steps.hypot(steps[:, None]).flatten(), torch.tensor(_RING_EDGES))
        members = (ring[:, None] == torch.arange(len(_RING_EDGES))).float()
        self.register_buffer("rings", members / members.sum(0).clamp(min=1), persistent=False)
        self.register_buffer("levels", torch.tensor(_LEVELS_HU)[:, None].float(), persistent=False)
        self.layers = nn.Sequential(
            nn.Linear(3 * len(_LEVELS_HU) * len(_RING_EDGES) + 1, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, 1),
        )

    def features(self, views_hu: Tensor, diameter_mm: Tensor) -> Tensor:
        """The rings' shares, summarised over the views, and the diameter."""
        pixels = views_hu[:, :, :: self.stride, :: self.stride].flatten(2)[:, :, None]
        shares = (
            (pixels / _SOFTNESS_HU - self.levels / _SOFTNESS_HU).sigmoid() @ self.rings
        ).flatten(2)
        over_views = torch.cat([shares.mean(1), shares.amin(1), shares.amax(1)], 1)
        return torch.cat([2 * over_views - 1, (diameter_mm[:, None] / 10).log()], 1)

    def score(self, features: Tensor) -> Tensor:
        """From 0, a misplaced point, to 1, a lesion."""
        logits: Tensor = self.layers(features)
        return logits.sigmoid()[:, 0]

    def forward(self, views_hu: Tensor, diameter_mm: Tensor) -> Tensor:
        return self.score(self.features(views_hu, diameter_mm))
