"""Waits for a URL to answer."""

import os
import ssl
from functools import cache
from typing import Annotated, Any

import httpx
import trio
from pydantic import Field

from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import show_size
from scheduler.config.section import Section
from scheduler.plain_text import excerpt
from scheduler.runners.passing_errors import raise_shortage_in
from scheduler.sentinels import remote_polling, slips
from scheduler.sentinels.pattern import Pattern
from scheduler.sentinels.probe import Evidence, Probe, ProbeContext, ProbeFailed

TIMEOUT = 10  # Seconds for all of one look.
MAX_BODY = 1024 * 1024
MAX_REDIRECTS = 5
_HEADERS = {"User-Agent": "meshpost", "Accept-Encoding": "identity"}  # Unpacking has no bound.


class HttpParams(Section):
    url: str
    status: Annotated[int, Field(ge=200, le=599)] | None = None
    match: str | None = None


class HttpProbe(Probe[HttpParams]):
    params_type = HttpParams
    every = remote_polling.EVERY

    def __init__(self, params: HttpParams, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        url = _parse(params.url)
        # The password travels apart from the URL, which errors and the log quote.
        self._url = url.copy_with(userinfo=b"")
        self._login = (url.username, url.password) if url.userinfo else None
        user, colon, _ = url.userinfo.partition(b":")
        hidden = user + b":***" if colon else b"***"
        self._shown = str(url.copy_with(userinfo=hidden) if url.userinfo else url)
        self._pattern = Pattern(params.match) if params.match else None

    def words(self) -> list[str]:
        status = ["--status", str(self.params.status)] if self.params.status else []
        return [self._shown, *status, *([f"--match={self.params.match}"] if self._pattern else [])]

    def describe(self) -> str:
        body = f" and a body that matches {quoted(self._pattern.typed)}" if self._pattern else ""
        return f"{excerpt(self._shown)} to answer with {self.params.status or '2xx'}{body}"

    async def arm(self, every: float) -> list[str]:
        warnings = slips.of_pattern(self.params.match or "", is_for_lines=False)
        return warnings + remote_polling.for_host(self._url.host, every)

    async def look(self) -> Evidence | None:
        self.seen = self.seen or "No answer yet."
        try:
            with trio.fail_after(TIMEOUT):
                response, body = await self._get()
        except trio.TooSlowError:
            self.seen = f"No whole answer in {TIMEOUT} s."
            return None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, LookupError) as error:
            raise_shortage_in(_causes(error))
            self.seen = excerpt(f"No answer: {str(error) or type(error).__name__}")
            return None
        status, shown = response.status_code, excerpt(self._shown)
        facts: dict[str, Any] = {"url": shown, "status": status}
        if not self._is_wanted(response):
            unfollowed = ", a redirect that is not followed" * response.has_redirect_location
            self.seen = f"Status {status}{unfollowed}."
            return None
        if self._pattern:
            is_cut = response.num_bytes_downloaded >= MAX_BODY
            if not (hits := await self._pattern.search([body])):
                part = f" its first {show_size(MAX_BODY)}" if is_cut else ""
                self.seen = f"Status {status}, with no match in{part}: {excerpt(body.strip())}"
                return None
            facts["match"] = excerpt(hits[0][1][0])
        return Evidence(f"{shown} answered with {status}.", facts, facts.get("match", ""))

    def _is_wanted(self, response: httpx.Response) -> bool:
        wanted = self.params.status
        return response.status_code == wanted if wanted else response.is_success

    async def _get(self) -> tuple[httpx.Response, str]:
        trust = await trio.to_thread.run_sync(_trust)
        may_use_proxy = not remote_polling.is_local(self._url.host)
        try:
            client = httpx.AsyncClient(
                auth=self._login, headers=_HEADERS, verify=trust, trust_env=may_use_proxy
            )
        except (ImportError, ValueError):
            raise ProbeFailed(
                "the node's proxy settings cannot be used. Set an HTTP proxy."
            ) from None
        async with client:
            url = self._url
            for _ in range(MAX_REDIRECTS + 1):
                async with client.stream("GET", url, timeout=None) as response:
                    if self._is_wanted(response):
                        return response, await _body(response) if self._pattern else ""
                onward = response.next_request
                if onward is None or not stays_on_host(url, onward.url):
                    break
                url = onward.url
        return response, ""


def stays_on_host(here: httpx.URL, there: httpx.URL) -> bool:
    ways = (here.scheme, here.port), (there.scheme, there.port)
    is_upgrade = ways == (("http", None), ("https", None))
    return here.host == there.host and (ways[0] == ways[1] or is_upgrade)


def _parse(typed: str) -> httpx.URL:
    """Its errors do not quote the URL, which may hold a password."""
    try:
        url = httpx.URL(typed.strip())
        if url.scheme not in ("http", "https"):
            fault = "it must start with http:// or https://"
        elif not url.host or "%" in url.host or (url.port is not None and not 0 < url.port < 2**16):
            fault = "it needs a host, and any port must be from 1 to 65535"
        else:
            return url
    except (httpx.InvalidURL, UnicodeError):
        fault = "its host or port is malformed, or it has a control character"
    raise BadInput(f"That URL cannot be used: {fault}. An example: http://localhost:8080/health")


async def _body(response: httpx.Response) -> str:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) >= MAX_BODY:
            break
    text = body[:MAX_BODY].decode(response.encoding or "utf-8", errors="replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _causes(error: BaseException | None) -> str:
    """httpx wraps the system's error, sometimes in a group."""
    if isinstance(error, BaseExceptionGroup):
        return " ".join(map(_causes, error.exceptions))
    return f"{error} {_causes(error.__cause__ or error.__context__)}" if error else ""


@cache
def _trust() -> ssl.SSLContext:
    os.close(os.open(os.devnull, os.O_RDONLY))  # With no descriptor, OpenSSL silently trusts none.
    return ssl.create_default_context()


KIND = HttpProbe
