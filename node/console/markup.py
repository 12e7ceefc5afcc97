"""Others' text as HTML: Markdown, and the colours of a diff."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import trio
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup
from pygments.lexers.diff import DiffLexer
from pygments.token import Generic

from meshpost.units import KIB
from node.console import visible

# Seconds of processor time for one text: a base, and more for each character.
BASE_TIME, TIME_PER_CHARACTER = 0.02, 0.3 / (32 * KIB)
MAX_HTML = 256 * KIB  # Characters, from one text.
MAX_NESTING = 20
MAX_TOKENS = 20_000  # A table's short rows are filled up, so a small text can make many.
CACHED = 64  # Texts. A live page asks for the same ones again and again.

_SAFE_LINKS = ("http://", "https://", "mailto:")
_COLOURS = {
    Generic.Inserted: "added",
    Generic.Deleted: "removed",
    Generic.Heading: "heading",
    Generic.Subheading: "hunk",
}
_DIFF = DiffLexer()


class _TooCostly(Exception):
    pass


async def of_each(
    render: Callable[[str], Markup | None], texts: Iterable[str]
) -> dict[str, Markup | None]:
    """On a thread, so that mail moves meanwhile."""
    some = list(texts)
    return await trio.to_thread.run_sync(lambda: {t: render(t) for t in some}) if some else {}


@lru_cache(CACHED)
def markdown(text: str) -> Markup | None:
    """None if only its source will do. A link's address, for one, could hide unseen characters."""
    if visible.has_unseen(text):
        return None
    env = {"deadline": time.thread_time() + BASE_TIME + len(text) * TIME_PER_CHARACTER}
    try:
        tokens = _MARKDOWN.parse(text, env)
    except _TooCostly:
        return None
    if any(each.level >= MAX_NESTING - 1 for each in tokens):  # The parser drops what is deeper.
        return None
    for token in tokens:
        if style := token.attrs.pop("style", None):  # A column's. No inline style is allowed.
            token.attrs["class"] = str(style).replace("text-align:", "to-")
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, env)
    return Markup(html) if html and len(html) <= MAX_HTML else None


@lru_cache(CACHED)
def diff(text: str) -> Markup:
    # The lexer is slow on a line with no end. Its other methods would drop a BOM or a lone CR.
    lines = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    return Markup().join(
        Markup('<span class="diff-{}">{}</span>').format(_COLOURS[kind], visible.marked(part))
        if kind in _COLOURS
        else visible.marked(part)
        for _, kind, part in _DIFF.get_tokens_unprocessed(lines)
    )


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_SAFE_LINKS)

    def normalizeLinkText(self, link: str) -> str:
        return link  # Decoding it could make unseen characters.


def _check_cost(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that is tried before all others, and never matches."""
    if time.thread_time() > state.env["deadline"] or len(state.tokens) > MAX_TOKENS:
        raise _TooCostly
    return False


def _link(renderer: RendererHTML, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    href = tokens[at].attrs["href"]
    tokens[at].attrs = {"href": href, "title": href, "rel": "noreferrer", "target": "_blank"}
    return renderer.renderToken(tokens, at, *rest)


def _fence(_: RendererHTML, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    is_diff = tokens[at].info.strip().lower() in ("diff", "patch")
    code = (diff if is_diff else visible.marked)(tokens[at].content)
    return str(Markup("<pre><code>{}</code></pre>\n").format(code))


# An image stays a link. A reference would hide its definition, and an entity can spell anything.
_MARKDOWN = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": MAX_NESTING})
_MARKDOWN.disable(["image", "reference", "entity"])
# A table asks the rules that can end a blockquote before each of its rows.
_MARKDOWN.block.ruler.before("table", "cost", _check_cost, {"alt": ["blockquote"]})
_MARKDOWN.inline.ruler.before("text", "cost", _check_cost)
_MARKDOWN.add_render_rule("link_open", _link)
_MARKDOWN.add_render_rule("fence", _fence)
markdown("*Its rules are compiled at first use, which two threads must not share.*")
