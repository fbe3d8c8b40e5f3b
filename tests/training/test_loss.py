import math

import pytest
import torch

from mvcnet_training.fitting.classifier.loss import contrastive_loss, supervised_loss
from mvcnet_training.fitting.classifier.stage import learning_rate
from mvcnet_training.networks.classifier import Blueprint, MVCNet, projector
from mvcnet_training.recipes.recipe import load_recipe


def loss_by_the_equations(z, temperature, positive_in_denominator):
    lesions, views = len(z), len(z[0])

    def similarity(u, v):
        return sum(a * b for a, b in zip(u, v, strict=True)) / (math.hypot(*u) * math.hypot(*v))

    def equation_1(i, m, j):
        others = [k for k in range(lesions) if k != i or positive_in_denominator]
        denominator = sum(math.exp(similarity(z[i][m], z[k][j]) / temperature) for k in others)
        return -math.log(math.exp(similarity(z[i][m], z[i][j]) / temperature) / denominator)

    def equation_4(i):
        return sum(equation_1(i, m, j) for m in range(views) for j in range(views) if j != m)

    return sum(equation_4(i) for i in range(lesions)) / (2 * lesions)


@pytest.mark.parametrize("views", [2, 3, 9])
@pytest.mark.parametrize("positive_in_denominator", [True, False])
def test_the_loss_is_the_papers(views, positive_in_denominator):
    z = torch.randn(
        5, views, 7, generator=torch.Generator().manual_seed(views), dtype=torch.float64
    )
    expected = loss_by_the_equations(z.tolist(), 0.07, positive_in_denominator)
    assert contrastive_loss(z, 0.07, positive_in_denominator).item() == pytest.approx(
        expected, rel=1e-9
    )


def test_a_missing_target_adds_nothing():
    outputs = torch.tensor([[0.0, 0.0, 3.0], [9.0, -9.0, 1.0]])
    targets = torch.tensor([[0.25, 0.75, math.nan], [math.nan, math.nan, 3.0]])
    assert supervised_loss(outputs, targets, 2, 0.5).item() == pytest.approx(
        (math.log(2) + 0.5 * 4) / 2
    )


def test_the_paper_recipe_is_section_4_4():
    recipe = load_recipe("paper")
    network, stage = MVCNet(Blueprint(recipe=recipe, classes=("a", "b"))), recipe.stages[0]
    assert network.embed(torch.zeros(2, 9, 224, 224)).shape == (2, 9, 128 * 6 * 6)
    assert len({encoder.layers[0].weight.sum().item() for encoder in network.encoders}) == 9
    layers = projector((4608, *recipe.architecture.projector))
    assert [type(layer).__name__ for layer in layers] == ["Linear", "BatchNorm1d", "ReLU"] * 2 + [
        "Linear"
    ]
    rates = [learning_rate(stage, epoch, 1, 240) for epoch in (0, 119, 120, 160, 200, 239)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 1e-3, 1e-4, 1e-4])
