"""Makes a classifier's probabilities match the frequencies of the labels."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_softmax

from mvcnet_training.data.examples import Example
from mvcnet_training.networks.classifier import MVCNet
from mvcnet_training.networks.predict import predict

_FACTORS = np.geomspace(0.25, 8, 150)
_LEAST_PATIENTS = 8


def calibrate(
    network: MVCNet, examples: Sequence[Example], train_twin: Callable[[list[Example]], MVCNet]
) -> None:
    """Scale the logits by one temperature, fitted on patients that were not trained on.

    The network has seen them all, and is too sure of them. So a twin is trained on each half of
    the patients, and scored on the other.
    """
    classes = network.blueprint.classes
    label_of = {example.patient: example.label for example in examples if example.label}
    # Dealt out in turn within each class, so that each twin learns them all.
    labelled = sorted(label_of, key=lambda patient: (label_of[patient], patient))
    if len(labelled) < _LEAST_PATIENTS:
        return
    patients = [*labelled, *sorted({example.patient for example in examples} - {*labelled})]
    scores, truth = [], []
    for half in (set(patients[::2]), set(patients[1::2])):
        twin = train_twin([example for example in examples if example.patient in half])
        unseen = [e for e in examples if e.label and e.patient not in half]
        probabilities = predict(twin, [example.region for example in unseen]).probabilities
        scores.append(np.log(np.maximum(probabilities, 1e-30)))
        truth += [[example.label == name for name in classes] for example in unseen]
    # As if each class had been wrong once more: a few lesions cannot show certainty.
    smoothing = len(classes) / (len(truth) + len(classes))
    targets = np.array(truth) * (1 - smoothing) + smoothing / len(classes)
    fits = [(targets * log_softmax(f * np.vstack(scores), axis=1)).sum() for f in _FACTORS]
    network.head.scale_scores(float(_FACTORS[np.argmax(fits)]))
