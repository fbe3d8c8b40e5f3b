"""The outliner: a small 3D U-Net that outlines what lies at the centre of a field of voxels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mvcnet.model import OutlinerSpec

OUTLINER_SPEC = OutlinerSpec(voxels=32, pitches_mm=(1, 1.5, 2.25), region_mm=96)
MIN_OUTLINER_SCORE = 0.75
_WINDOWS_HU = ((-1000, 200), (-250, 450))
_BUMP_SIGMAS = (2.5, 7.0)  # in voxels; they tell the network where the centre is
_FINE, _MIDDLE, _COARSE = 32, 48, 64  # channels at 16, 8 and 4 cells a side


class Unit(nn.Module):
    """Convolution, batch norm and ReLU, channels last. Its weight is a matrix, as Muon needs.

    The convolution is 3D, but runs as a 2D one with neighbouring planes for further channels,
    since ONNX Runtime has its fast CPU kernels only in 2D.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.shape = (outputs, kernel, kernel, kernel, inputs)
        self.kernel, self.stride, self.padding = kernel, stride, (kernel - stride) // 2
        fan_in = inputs * kernel**3
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * fan_in**-0.5)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        side = maps.shape[1]
        padded = functional.pad(maps, (0,) * 6 + (self.padding,) * 2)
        shifted = [padded[:, first : first + side : self.stride] for first in range(self.kernel)]
        planes = torch.cat(shifted, -1).flatten(0, 1).movedim(-1, 1)
        weight = self.weight.view(self.shape).movedim(-1, 2).flatten(1, 2)
        convolved = functional.conv2d(planes, weight, None, self.stride, self.padding)
        found = functional.relu(self.norm(convolved)).movedim(1, -1)
        return found.reshape(-1, side // self.stride, *found.shape[1:])


class Pointwise(nn.Linear):
    """A linear layer on each cell. As one matrix, ONNX adds its bias within the product."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.flatten(0, -2)).view(-1, *maps.shape[1:-1], self.out_features)


class Outliner(nn.Module):
    """It works on cells of 2 x 2 x 2 voxels, which costs an eighth of working on voxels."""

    bumps: Tensor

    def __init__(self) -> None:
        super().__init__()
        steps = torch.arange(OUTLINER_SPEC.voxels // 2) * 2 - (OUTLINER_SPEC.voxels / 2 - 1)
        squared_radius = steps[:, None, None] ** 2 + steps[:, None] ** 2 + steps**2
        bumps = (-squared_radius[None, ..., None] / (2 * torch.tensor(_BUMP_SIGMAS) ** 2)).exp()
        self.register_buffer("bumps", bumps, persistent=False)
        self.bump_weight = nn.Parameter(torch.randn(len(_BUMP_SIGMAS), _FINE))
        inputs = 8 * len(_WINDOWS_HU)
        self.fine = Unit(inputs, _FINE, 3)
        self.middle = nn.Sequential(Unit(_FINE, _MIDDLE, 2, 2), Unit(_MIDDLE, _MIDDLE, 3))
        self.coarse = Unit(_MIDDLE, _COARSE, 2, 2)
        self.deep = nn.Sequential(Unit(_COARSE, _COARSE, 3), Unit(_COARSE, _COARSE, 3))
        self.presence = nn.Sequential(
            nn.Linear(_MIDDLE + 2 * _COARSE, _COARSE), nn.ReLU(), nn.Linear(_COARSE, 1)
        )
        self.to_middle = Pointwise(_COARSE, 8 * _MIDDLE)
        self.middle_up = Unit(_MIDDLE, _MIDDLE, 3)
        self.to_fine = Pointwise(_MIDDLE, 8 * _FINE)
        self.fine_up = Unit(_FINE, _FINE, 1)
        self.from_voxels = Pointwise(inputs, _FINE)
        self.mix = Pointwise(_FINE, _FINE, bias=False)
        self.shares = Pointwise(_FINE, 8)
        nn.init.constant_(self.shares.bias, -3)  # most of a field is outside the lesion

    def logits(self, field_hu: Tensor, outlined: int | None = None) -> tuple[Tensor, Tensor]:
        """The logits of each cell's eight voxels being inside, and of there being a lesion.

        Only the first `outlined` fields are outlined: training has no use for the wrong points'.
        """
        cells = to_cells(field_hu)
        windows = [
            ((cells - low) * (2 / (high - low)) - 1).clamp(-1, 1) for low, high in _WINDOWS_HU
        ]
        cells = torch.cat(windows, -1)
        fine = self.fine(cells) + self.bumps @ self.bump_weight
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        coarse = coarse + self.deep(coarse)
        seen = [_at_center(middle), _at_center(coarse), coarse.mean((1, 2, 3))]
        presence = self.presence(torch.cat(seen, 1))[:, 0]
        if outlined is not None:
            cells, fine, middle, coarse = (t[:outlined] for t in (cells, fine, middle, coarse))
        middle = self.middle_up(middle + _from_cells(self.to_middle(coarse)))
        fine = self.fine_up(fine + _from_cells(self.to_fine(middle)))
        detail = functional.relu(self.mix(fine) + self.from_voxels(cells), inplace=True)
        return self.shares(fine + detail), presence

    def forward(self, field_hu: Tensor) -> tuple[Tensor, Tensor]:
        """The share of each voxel that is inside the lesion, and from 0 to 1 whether it is one."""
        cells, presence = self.logits(field_hu)
        return _from_cells(cells.sigmoid()).squeeze(-1), presence.sigmoid()


def to_cells(voxels: Tensor) -> Tensor:
    """Batch x 2n x 2n x 2n as batch x n x n x n x 8."""
    side = voxels.shape[1] // 2
    split = voxels.reshape(-1, side, 2, side, 2, side, 2)
    return split.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, side, side, side, 8)


def _from_cells(cells: Tensor) -> Tensor:
    """Batch x n x n x n x 8c as batch x 2n x 2n x 2n x c."""
    side, channels = cells.shape[1], cells.shape[-1] // 8
    split = cells.reshape(-1, side, side, side, 2, 2, 2 * channels)
    return split.permute(0, 1, 4, 2, 5, 3, 6).reshape(-1, 2 * side, 2 * side, 2 * side, channels)


def _at_center(maps: Tensor) -> Tensor:
    center = slice(maps.shape[2] // 2 - 1, maps.shape[2] // 2 + 1)
    return maps[:, center, center, center].mean((1, 2, 3))
