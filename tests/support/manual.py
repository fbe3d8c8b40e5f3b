"""The code that the manual's pages show."""

import re
from pathlib import Path


def code_blocks(page):
    """Each block's language and text."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
