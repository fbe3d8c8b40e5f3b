"""The linear head that fine-tuning fits."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mvcnet_training.data.examples import classes_of, load_examples
from mvcnet_training.evaluation.baselines import baseline_predictions
from mvcnet_training.fitting.classifier import blueprint_for, train
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.predict import predict
from mvcnet_training.recipes.recipe import load_recipe


def fine_tuned(initial, examples, folder, classes=None):
    recipe = load_recipe("finetune", initial.blueprint.recipe)
    return train(blueprint_for(recipe, examples, classes), examples, folder, initial=initial)


@pytest.fixture(scope="module")
def shipped():
    return load_checkpoint("shipped").network


@pytest.mark.parametrize("kinds", [("rod", "solid"), ("rod", "shell", "solid")])
def test_the_head_is_the_regressions_optimum(shipped, phantom_table, tmp_path, kinds):
    """At the optimum of a logistic regression, the probabilities add up to the labels' counts."""
    examples = [e for e in load_examples(phantom_table, lambda _: 40) if e.label in kinds][3:]
    network = shipped
    for _ in range(2):  # a fine-tuned model can be fine-tuned again
        network = fine_tuned(network, examples, tmp_path, (*kinds, "unseen"))
        found = predict(network, [example.region for example in examples]).probabilities
        labels = [example.label for example in examples]
        assert found.sum(axis=0) == pytest.approx([*map(labels.count, kinds), 0], abs=0.02)
        assert [kinds[index] for index in found.argmax(axis=1)] == labels


def test_125_labels_of_texture_match_the_hu_baseline(shipped, real_data, tmp_path):
    """This guards the head only: the encoders have seen these nodules and their ratings."""
    nodules = load_examples(real_data / "lidc-cubes/nodules.csv", lambda _: 34, ["texture"])
    truth = np.digitize([nodule.numbers["texture"] for nodule in nodules], [2.4, 3.7], right=True)
    examples = [replace(e, label=str(kind)) for e, kind in zip(nodules, truth, strict=True)]
    is_scored = np.array([example.fold < 2 for example in examples])
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(~is_scored))[:125]
    network = fine_tuned(shipped, [examples[row] for row in drawn], tmp_path, classes_of(examples))
    found = predict(network, [e.region for e in examples if e.fold < 2]).probabilities
    is_drawn = np.isin(np.arange(len(truth)), drawn)
    baseline, _ = baseline_predictions("diameter and core HU", examples, truth, is_drawn, 3)
    ours, theirs = (
        roc_auc_score(truth[is_scored], p, multi_class="ovr") for p in (found, baseline[is_scored])
    )
    assert ours >= theirs > 0.85
