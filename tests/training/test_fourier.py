import pytest
import torch
from torch.nn import functional

from mvcnet_training import fourier


@pytest.mark.parametrize(("size", "kernel"), [(27, 5), (13, 3), (8, 3), (12, 5), (7, 7)])
def test_training_convolution_equals_the_direct_one(size, kernel):
    torch.manual_seed(0)
    layer = fourier.Convolution(48, 56, kernel, padding=kernel // 2, bias=False)
    maps = torch.randn(33, 48, size, size, requires_grad=True)
    ours, direct = layer(maps), functional.conv2d(maps, layer.weight, padding=kernel // 2)
    assert type(ours.grad_fn) is not type(direct.grad_fn)

    upstream = torch.randn_like(direct)
    found, expected = (
        (result, *torch.autograd.grad(result, (maps, layer.weight), upstream))
        for result in (ours, direct)
    )
    for a, b in zip(found, expected, strict=True):
        assert (a - b).abs().max() < 1e-5 * b.abs().max()


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 2, 1), (3, 1, 0), (4, 1, 1), (4, 1, 2)]
)
def test_convolutions_that_change_the_size_stay_direct(kernel, stride, padding):
    layer = fourier.Convolution(48, 48, kernel, stride, padding, bias=False)
    maps = torch.randn(32, 48, 9, 9)
    assert torch.equal(layer(maps), functional.conv2d(maps, layer.weight, None, stride, padding))
