"""Why the model decided as it did: each view's exact term, and where in the view it comes from."""

import base64

import numpy as np

from mvcnet.model import Assessment, Engine
from mvcnet.reports.preview import grey, png
from mvcnet.schema import Evidence, ViewEvidence

_PATCHES = 10  # a side
_LUNG_HU = -850


def find_evidence(engine: Engine, lesion: Assessment) -> Evidence:
    """Split a lesion's logits among its views, and map what matters in each.

    Views add up independently, so one run can cover the same patch in all of them.
    """
    classes, spec = engine.manifest.classes, engine.manifest.views
    views_hu, outputs = lesion.views_hu, lesion.outputs
    diameter_mm = lesion.region.known_diameter_mm
    edges = np.linspace(0, spec.pixels, _PATCHES + 1).astype(int)
    covered = np.repeat(views_hu[None], _PATCHES**2, axis=0)
    for copy, (down, across) in zip(covered, np.ndindex(_PATCHES, _PATCHES), strict=True):
        copy[:, edges[down] : edges[down + 1], edges[across] : edges[across + 1]] = _LUNG_HU
    lost = (
        outputs["view_scores"]
        - engine.classify(covered, np.full(len(covered), diameter_mm))["view_scores"]
    )
    called = int(outputs["probabilities"].argmax())
    support = lost[..., called] - np.delete(lost, called, axis=2).mean(axis=2)
    heat_maps = support.T.reshape(-1, _PATCHES, _PATCHES).astype(float).round(4)
    return Evidence(
        base_scores=dict(zip(classes, outputs["base_scores"].tolist(), strict=True)),
        views=[
            ViewEvidence(
                name=name,
                scores=dict(zip(classes, outputs["view_scores"][index].tolist(), strict=True)),
                heat_map=heat_maps[index].tolist(),
                picture=base64.b64encode(png(grey(views_hu[index]))).decode(),
            )
            for index, name in enumerate(spec.names)
        ],
    )
