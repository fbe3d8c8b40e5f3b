"""The name under which training imports the pipeline's `cut_rows`."""

from mvcnet.pipeline import cut_rows

__all__ = ["cut_rows"]
