"""A convolution that trains through the Fourier domain, where that is quicker on a CPU."""

import math
from functools import cache

import torch
from torch import Tensor, nn

# A cautious range: the gain falls with the batch and channels, and spectra grow with the maps.
_MIN_BATCH, _MAX_SIZE, _CHANNELS = 32, 32, range(48, 257)


class Convolution(nn.Conv2d):
    """Gives `nn.Conv2d`'s result on square maps, with no bias."""

    def forward(self, input: Tensor) -> Tensor:
        kernel = self.kernel_size[0]
        if (
            self.training
            and input.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and (self.stride[0], self.padding[0]) == (1, (kernel - 1) / 2)
            and 1 < kernel <= input.shape[-1] <= _MAX_SIZE
            and self.in_channels in _CHANNELS
            and self.out_channels in _CHANNELS
            and len(input) >= _MIN_BATCH
        ):
            return convolve(input, self.weight)
        return super().forward(input)


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv2d` with padding that keeps the size: one matrix product for each frequency."""
    batch, channels, size, _ = maps.shape
    outputs, _, kernel, _ = weight.shape
    for_maps, for_weight, (undo_columns, undo_rows) = _transforms(size, kernel)
    # Each complex number a + bi becomes [[a, -b], [b, a]], so that real products serve.
    left = _spectrum(maps.permute(2, 3, 0, 1), *for_maps).view(-1, 2, 2, batch, channels)
    left = left.transpose(2, 3).reshape(-1, 2 * batch, 2 * channels)
    right = _spectrum(weight.permute(2, 3, 1, 0), *for_weight).view(-1, 2 * channels, outputs)
    product = (left @ right).view(len(undo_columns), -1, batch * outputs)
    result = undo_rows @ (undo_columns @ product).view(undo_rows.shape[1], -1)
    result = result.view(size, size, batch, outputs).permute(2, 3, 0, 1)
    return result.contiguous(memory_format=torch.channels_last)


def _spectrum(values: Tensor, along_rows: Tensor, along_columns: Tensor) -> Tensor:
    half = along_rows @ values.reshape(len(values), -1)
    return along_columns @ half.view(len(along_columns), along_columns.shape[2], -1)


_Pair = tuple[Tensor, Tensor]


@cache
def _transforms(size: int, kernel: int) -> tuple[_Pair, _Pair, _Pair]:
    """The transforms as real matrices, which leave the values laid out for the next product."""
    period = (size + kernel // 2) | 1  # long enough that only zeros wrap around
    kept = period // 2 + 1  # real values need half of one axis's frequencies

    def waves(positions: Tensor) -> Tensor:
        """Frequency x 2 x 2 x position: each wave's value as a rotation."""
        angles = torch.outer(torch.arange(period).double(), positions) * (-2 * math.pi / period)
        cos, sin = angles.cos(), angles.sin()
        return torch.stack([cos, -sin, sin, cos], 1).float().view(period, 2, 2, -1)

    def pair(waves: Tensor, along_columns: Tensor) -> _Pair:
        columns = along_columns.reshape(-1, 2 * waves.shape[-1])
        return waves[:kept, :, 0].flatten(0, 1), columns.expand(kept, -1, -1)

    pixels, taps = waves(torch.arange(size)), waves(kernel // 2 - torch.arange(kernel))
    times_i = torch.stack([-pixels[:, 1], pixels[:, 0]], 1)
    rows, columns = pair(pixels, pixels)
    # Each frequency but zero also stands for its mirror image.
    counts = torch.where(torch.arange(len(rows)) < 2, 1, 2) / period**2
    return (
        pair(pixels, torch.stack([pixels, times_i], 2)),
        pair(taps, taps),
        (columns.mT, rows.T * counts),
    )
