"""What others' text and files may become in a page."""

import html
import re
import time

import pytest

from meshpost.units import KIB, MIB
from node.console import file_kinds, markup, visible
from node.console.excerpts import SCREEN


def words(page):
    return html.unescape(re.sub("<[^>]*>", "", str(page)))


def test_markdown_has_its_usual_parts_and_no_inline_style():
    page = markup.markdown("# T\none\n**two**\n\n| a |\n| -: |\n| 1 |\n\n```diff\n-<x>\n+y\n```")
    for part in ("<h1>T</h1>", "one<br>", "<strong>two", '<td class="to-right">1'):
        assert part in page
    assert '<span class="diff-removed">-&lt;x&gt;</span>' in page
    assert "style" not in page


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)> <!-- a comment -->",
        "[a](javascript:alert(1)) [b](JaVa&#115;cript:x) <javascript:alert(1)>",
        "[a](data:text/html,x) [b](file:///etc/passwd) [c](/do/approve) [d](//example.org)",
        "![a](/mail/1/files/0/image) ![b](data:image/png;base64,AAAA)",
        "[//]: https://example.org (words that only an agent would read)",
        "&#x202e; &lt;",
    ],
)
def test_what_could_run_load_or_hide_stays_as_it_was_typed(text):
    page = markup.markdown(text)
    assert (re.findall("<[^>]*>", page), words(page).strip()) == (["<p>", "</p>"], text)


def test_an_image_is_only_a_link_and_a_link_tells_where_it_leads():
    page = markup.markdown('![a](https://example.org/"x "a lie") <https://example.org/%E2%80%AE>')
    assert "<img" not in page and "a lie" not in page and "\u202e" not in page
    assert 'title="https://example.org/%22x" rel="noreferrer"' in page


@pytest.mark.parametrize("text", ["[a](https://example.org/\u200b)", "a\rb", "\0", "\U000e0041"])
def test_a_text_with_unseen_characters_is_left_as_its_source(text):
    assert markup.markdown(text) is None
    assert markup.markdown("a\r\n\tb 👩\u200d💻")


@pytest.mark.slow
def test_a_text_that_is_too_deep_slow_or_large_as_html_is_left_as_its_source(monkeypatch):
    for depth in range(1, 40):
        for mark in ("> ", "- "):
            assert "end" in (markup.markdown(mark * depth + "end") or "end")
    monkeypatch.setattr(markup, "BASE_TIME", 60)
    head = "|a" * 100 + "\n" + "|-" * 100 + "\n"
    assert markup.markdown(head + "|b\n" * 50)
    assert markup.markdown(head + "|b\n" * 100) is None
    monkeypatch.setattr(markup, "MAX_HTML", 100)
    assert markup.markdown("&" * 30) is None
    monkeypatch.setattr(markup, "BASE_TIME", -1)
    assert markup.markdown("no time for *this*") is None


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["[", "[a](", "*a ", "`a``", "<", "- a\n", "|a|\n|-|\n", "!["])
def test_no_text_takes_long(unit):
    began = time.thread_time()
    markup.markdown(unit * (SCREEN // len(unit)))
    markup.diff(unit * (SCREEN // len(unit)))
    assert time.thread_time() - began < 2


def test_a_diff_shows_every_character_that_its_source_does():
    text = "\ufeff\n\n--- a\r\n+++ b\n@@ -1 +1 @@\n-<b>\r+x\n+\u202eevil\n odd\n1c1\n< a\n---\nend"
    assert words(markup.diff(text)) == words(visible.marked(text)) + "\n"
    assert '<span class="diff-added">+<mark class="unseen">' in markup.diff(text)


@pytest.mark.parametrize(
    ("name", "size", "head", "kind"),
    [
        ("plot", KIB, b"\x89PNG\r\n\x1a\n", "image"),
        ("a.webp", KIB, b"RIFF\n\0\0\0WEBP", "image"),
        ("huge.jpg", 17 * MIB, b"\xff\xd8\xff", "other"),
        ("a.png", KIB, b"<svg onload='x'>", "text"),
        ("cut", MIB, "文字".encode()[:-1], "text"),
        ("latin.log", KIB, b"the caf\xe9 is open", "text"),
        ("a.txt", KIB, b"a\0b", "other"),
        ("A.PATCH", KIB, b"From: x", "diff"),
        ("changes", KIB, b"Fix\n--- a\n+++ b\n@@ -1 +1 @@\n", "diff"),
    ],
)
def test_a_file_is_shown_by_what_is_in_it(name, size, head, kind):
    assert file_kinds.kind_of(name, size, head) == kind
