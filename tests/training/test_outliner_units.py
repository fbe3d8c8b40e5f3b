import pytest
import torch
from torch.nn import functional

from mvcnet_training.networks.outliner import Unit


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (2, 2), (3, 1)])
def test_a_unit_is_a_3d_convolution(kernel, stride):
    torch.manual_seed(0)
    unit, maps = Unit(3, 5, kernel, stride), torch.randn(2, 4, 4, 4, 3)
    weight = unit.weight.view(unit.shape).movedim(-1, 1)
    convolved = functional.conv3d(maps.movedim(-1, 1), weight, None, stride, unit.padding)
    expected = functional.batch_norm(convolved, None, None, training=True).relu().movedim(1, -1)
    torch.testing.assert_close(unit(maps), expected, atol=1e-4, rtol=0)
