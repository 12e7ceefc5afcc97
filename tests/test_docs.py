"""The manual's links lead somewhere, and the tests that it cites exist."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"(?m)^#+ +(.+?) *$", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `x:` block\n```sh\n# comment\n```\n"
        "[a](#the-x-block) [b](page.md#comment) ![c](gone.png) `[d](code)` [e](https://a.example)\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.png"]


def test_every_test_that_the_guarantees_name_exists():
    page = prose(ROOT / "docs/reference/guarantees.md")
    named = set(re.findall(r"`(test_\w+)`", page))
    files = re.findall(r"`(tests/[\w/]+\.py)`", page)
    source = "\n".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    assert named and files
    assert named - set(re.findall(r"(?m)^(?:async )?def (test_\w+)", source)) == set()
    assert [file for file in files if not (ROOT / file).is_file()] == []


def test_every_source_path_in_the_manual_exists():
    path = r"`((?:meshpost|envelope|mesh|scheduler|node|tests|docs)/[a-z_/.-]+)`"
    named = {each for page in PAGES for each in re.findall(path, prose(page))}
    assert named and [each for each in named if not (ROOT / each).exists()] == []
