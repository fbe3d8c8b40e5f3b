"""Gives a diagnosis what it needs to show itself, and leaves its fields as they were asked for."""

import sys
from functools import partial

from mvcnet.schema import Diagnosis, Options
from mvcnet.schema.diagnosis import show_with
from mvcnet_client.gateway import Gateway
from mvcnet_client.notebook.cards import Sketch, diagnosis_html, lesion_html


def is_notebook() -> bool:
    """Tell whether this process is a Jupyter kernel, as in JupyterLab, VS Code and Colab."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def with_pictures[SomeOptions: Options](options: SomeOptions) -> SomeOptions:
    """In a notebook, also ask for the views and the outline. Elsewhere nobody would see them."""
    if not is_notebook():
        return options
    include = tuple(dict.fromkeys([*options.include, "preview", "outline"]))
    return options.model_copy(update={"include": include})


def make_showable(diagnosis: Diagnosis, asked: Options, gateway: Gateway) -> Diagnosis:
    """Let a diagnosis and its lesions draw themselves. Nothing is drawn until they are shown."""
    for lesion in diagnosis.lesions:
        side_mm = None
        if lesion.preview and lesion.measured:
            side_mm = gateway.examiner.manifest.views.view_side_mm(lesion.measured.diameter_mm)
        sketch = Sketch(lesion.preview, lesion.outline, side_mm, diagnosis.scan.spacing_mm[2])
        show_with(lesion, partial(lesion_html, sketch=sketch, opener=gateway.opener))
        if "preview" not in asked.include:
            lesion.preview = None
        if "outline" not in asked.include:
            lesion.outline = None
    show_with(diagnosis, diagnosis_html)
    return diagnosis
