"""How a diagnosis shows itself in a notebook."""

from mvcnet_client.notebook.showing import is_notebook, make_showable, with_pictures

__all__ = ["is_notebook", "make_showable", "with_pictures"]
