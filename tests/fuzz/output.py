"""What work leaves behind, and what people type at it. Each input is read in all these ways."""

import io
import json
import os
import re
import sqlite3
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

import trio

from meshpost.protocol.codec import encode
from meshpost.text import printable
from node.cli.terminal.keys import Keyboard
from node.console import file_kinds, markup
from node.mail.search import query
from node.mail.tasks.repo.git import GitFailed
from node.mail.tasks.repo.objects import _read_header
from scheduler import plain_text
from scheduler.jobs import reading
from scheduler.sentinels import done_fields, lines
from scheduler.sentinels.screen import Screen, sift
from scheduler.sentinels.text_encoding import Encoding
from scheduler.shim.fail_on import FailOn
from scheduler.shim.files import LOG
from scheduler.shim.logs import JobLog
from tests.fuzz.parsers import or_none

ENCODINGS = ["utf-8", "utf-8", "utf-16", "utf-32", "cp1252", "shift_jis"]
LOG_LIMIT = 512
BUILD = "\x1b[1mStep é\x1b[0m\r\n10%\r20%\r\x1b[K30%\n\x1b]0;title\x07ERROR: no\n\0\0$ "


def seeds():
    samples = [
        '\ufeff{" Status": "Done ", "commit": "abc", "notes": "\\u00e9", "x": [1.5, {"a": null}]}',
        BUILD,
        BUILD * 12,
        "\x1b[200~a paste\x1b[201~\x1b[A\x1bOB\x7fq",
        '"two words" wor* “日本語” café',
        "# A [link](https://a.example) <b>\n\n```diff\n--- a\n+++ b\n@@ -1 +1 @@\n-a\n+b\n```\n",
        f"# v2 git bundle\n-{'a' * 40} base\n{'b' * 40} refs/heads/a\n\nPACK",
    ]
    return [b"\7" + each.encode() for each in samples] + [b"\2" + BUILD.encode("utf-16")]


def output(data):
    """The first byte says how it is cut up, and how a log is encoded."""
    first, content = sum(data[:1]), data[1:]
    parts = [content[at : at + first + 1] for at in range(0, len(content), first + 1)]
    text = content.decode(errors="replace")
    if fields := or_none(done_fields.fields_of, content):
        assert fields["status"] in done_fields.STATUSES
        encode({"body": done_fields.summary_of("run", fields)})
    _log(content, Encoding.named(ENCODINGS[first % len(ENCODINGS)]).of_file(content))
    _job_log(parts)
    _fail_on(parts, content)
    _screen(text)
    _keys(parts)
    _search(text)
    _page(text, content)
    with suppress(GitFailed):
        _read_header(io.BytesIO(content))


def _log(content, encoding):
    encoding.misfit(content)
    for line in lines.all_in(content, False, encoding):
        assert line and not set(line) & set("\n\r\0\x1b"), line


def _job_log(parts):
    async def read_all():
        after = 0
        while (page := await reading.page(Path(), LOG_LIMIT, after, True, 200)).next > after:
            after = page.next
        await reading.tail(Path(), LOG_LIMIT)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        log = JobLog(LOG_LIMIT)
        with os.fdopen(log._file, "rb"):  # A shim leaves the closing to its own end.
            for part in parts:
                log.write(part)
        whole, kept = b"".join(parts), Path(LOG).read_bytes()
        assert log.warning is None and len(kept) <= LOG_LIMIT
        if b"\r" not in whole:
            assert kept.endswith(whole[-LOG_LIMIT // 4 :])
        trio.run(read_all)


def _fail_on(parts, content):
    """How the output is cut up must make no difference."""
    found = []
    for pieces in (parts, [content]):
        search = FailOn("ERROR")
        found.append(any(map(search.feed, pieces)) or search.try_unfinished())
    assert found[0] == found[1] or b"\x1b]" in content  # A title may hold a `\r`.
    assert len(search.line or "") <= plain_text.SHOWN + 2


def _screen(text):
    """Nothing is new on a screen that has not changed."""
    rows = text.split("\n")[-5:]
    screen = Screen.of(text, rows, len(rows) - 1)
    starts = {n: line.index("E") for n, line in enumerate(screen.lines) if "E" in line}
    _, memory = sift(screen, starts, {})
    assert sift(screen, starts, json.loads(json.dumps(memory)))[0] == set()


def _keys(parts):
    keyboard = Keyboard()
    for key in [key for part in parts for key in keyboard.feed(part)] + keyboard.pause():
        assert key.text.isprintable()


def _search(text):
    if terms := or_none(query.parse, text):
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("CREATE VIRTUAL TABLE bodies USING fts5(body)")
            db.execute("SELECT * FROM bodies WHERE bodies MATCH ?", [query.expression(terms)])
        assert "\n" not in query.snippet(text, terms)


def _page(text, content):
    assert printable(text).isprintable()
    file_kinds.kind_of("a", len(content), content)
    for html in (markup.markdown(text) or "", markup.diff(text)):
        assert not re.search(r"""<(script|img|b)\b|href="javascript""", html, re.IGNORECASE)
