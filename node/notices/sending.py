"""One attempt to send a notice: running its command, or posting to its webhook."""

import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path

import trio

from meshpost.errors import MeshpostError
from meshpost.units import KIB, show_duration
from node.notices.spec import HEADER_VALUE, NoticeSpec
from node.notices.summary import Summary
from scheduler.runners import short_command
from scheduler.runners.installation import inherited
from scheduler.sentinels import remote_polling

_TYPES = {"json": "application/json", "text": "text/plain; charset=utf-8"}


class NoticeFailed(MeshpostError):
    """One attempt failed. The text quotes neither a secret nor a webhook's path."""


async def send(
    notice: NoticeSpec, summary: Summary, home: Path, secrets: Mapping[str, str]
) -> None:
    content = summary.as_json() if notice.format == "json" else summary.as_text()
    if notice.webhook:
        await _post(notice, notice.webhook, content, _headers(notice, summary, secrets))
    else:
        await _run(notice, summary, content, home)


async def _run(notice: NoticeSpec, summary: Summary, content: bytes, home: Path) -> None:
    env = inherited() | {
        "MESHPOST_HOME": str(home),
        "MESHPOST_TITLE": summary.title,
        "MESHPOST_TEXT": summary.text,
    }
    try:
        with tempfile.TemporaryFile() as stdin:  # Unlike a pipe, it need not be read.
            stdin.write(content)
            stdin.seek(0)
            ended = await short_command.run(
                notice.words, env, str(home), notice.timeout, keep=4 * KIB, stdin=stdin
            )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise NoticeFailed(
            f"It cannot be started: {why}. Check its path, and the node's PATH."
        ) from None
    if ended.status is None:
        raise NoticeFailed(
            f"It did not end within {show_duration(notice.timeout)}, and was killed."
        )
    if ended.status:
        said = f": {ended.complaint}" if ended.errors.strip() else ""
        raise NoticeFailed(f"It exited with status {ended.status}{said}.")


def _headers(notice: NoticeSpec, summary: Summary, secrets: Mapping[str, str]) -> dict[str, str]:
    def secret(variable: str) -> str:
        if not (value := secrets.get(variable, "").strip()):
            raise NoticeFailed(f"{variable} is not in the node's environment. Set it, and restart.")
        if not HEADER_VALUE.fullmatch(value):
            raise NoticeFailed(
                f"{variable} is not one line of ASCII. Correct it, and restart the node."
            )
        return value

    headers = {"user-agent": "meshpost", "content-type": _TYPES[notice.format]}
    if notice.format == "text":
        headers["title"] = summary.title
    headers |= notice.headers | {name: secret(each) for name, each in notice.headers_env.items()}
    if notice.token_env:
        headers["authorization"] = f"Bearer {secret(notice.token_env)}"
    return headers


async def _post(notice: NoticeSpec, url: str, content: bytes, headers: dict[str, str]) -> None:
    import httpx  # A node with no webhook does not pay for it.

    def connect() -> httpx.AsyncClient:
        """In a thread, since it reads the certificates."""
        is_remote = not remote_polling.is_local(httpx.URL(url).host)
        trust = ssl.create_default_context()  # The machine's own, with any CA that was added.
        return httpx.AsyncClient(verify=trust, trust_env=is_remote, timeout=None)

    try:
        client = await trio.to_thread.run_sync(connect)
    except (httpx.InvalidURL, ImportError, ValueError, OSError):
        raise NoticeFailed(
            "Its URL, or the node's proxy or TLS settings, cannot be used."
        ) from None
    try:
        with trio.fail_after(notice.timeout):
            async with client, client.stream("POST", url, content=content, headers=headers) as got:
                status = got.status_code  # The answer's body is never read.
    except trio.TooSlowError:
        raise NoticeFailed(f"It did not answer within {show_duration(notice.timeout)}.") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        why = str(error)[:200].rstrip(".") or type(error).__name__
        raise NoticeFailed(f"It cannot be reached: {why}.") from None
    if 300 <= status < 400:
        raise NoticeFailed(
            f"It answered {status}, and no redirect is followed. Give the final URL."
        )
    if status >= 400:
        advice = " Check tokenEnv or headersEnv." if status in (401, 403) else ""
        raise NoticeFailed(f"It answered {status}.{advice}")
