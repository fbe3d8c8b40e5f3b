"""Every relative link of the README and the manual leads to a file, and to a heading in it."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: a heading's text in lower case, with hyphens and no other signs."""
    found = tokens(page)
    headings = [found[n + 1] for n, token in enumerate(found) if token.type == "heading_open"]
    texts = ["".join(part.content for part in heading.children) for heading in headings]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    for address in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        link = urlsplit(address)
        target = page.parent / unquote(link.path) if link.path else page
        if link.scheme:
            continue
        if not target.exists() or (link.fragment and unquote(link.fragment) not in anchors(target)):
            yield address


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_picture_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Parts, `specks` and holes\n\n```\n# comment\n```\n\n"
        "[a](#parts-specks-and-holes) [b](#comment) [c](gone.md) ![d](gone.png) <https://example.org>"
    )
    assert list(broken_links(page)) == ["#comment", "gone.md", "gone.png"]
