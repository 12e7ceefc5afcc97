"""HTTP to one origin: the only place that has the token, and the limits on what comes back."""

import asyncio
import os
import re
from typing import Any

import httpx

from meshpost.text import quoted_path
from meshpost.units import KIB, MIB, show_duration, show_size
from node.agents.a2a_runner.errors import Fault, Outage, its_words
from scheduler.config.a2a_spec import A2aSpec

MAX_ANSWER = 64 * MIB  # Of one response. A file inside it is in base64, a third larger.
MAX_TOKEN = 16 * KIB
MAX_REDIRECTS = 5
CONNECT_WAIT = 15  # Seconds.
QUICK_WAIT = 30  # Seconds, for a request that asks for no work.
SHORTEST_HIDDEN = 8  # A shorter token could be any word of an answer.
HIDDEN = b"[token]"

_PASSING = (408, 429, 502, 503, 504)


def read_token(spec: A2aSpec) -> str | None:
    if spec.token_env:
        where, found = spec.token_env, os.environ.get(spec.token_env, "")
        advice = "Export it where the node starts, and run `meshpost down` and `up`."
    elif spec.token_file:
        where, advice = quoted_path(str(spec.token_file)), "Write the token alone into that file."
        try:
            with spec.token_file.open("rb") as file:
                content = file.read(MAX_TOKEN + 1)
        except OSError as error:
            raise Fault(f"Cannot read {where}: {error.strerror}. Check tokenFile.") from None
        is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        found = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    else:
        return None
    token = re.sub(r"(?i)^bearer\s+", "", found.strip())
    if len(found) > MAX_TOKEN or not re.fullmatch(r"[!-~]+", token):
        problem = "is not one token of plain ASCII" if token else "has no token"
        raise Fault(f"{where} {problem}. {advice}")
    return token


class Connection(httpx.AsyncClient):
    """All that the SDK sends goes through `send`."""

    def __init__(self, spec: A2aSpec) -> None:
        self._spec, self._token = spec, read_token(spec)
        self.quick_wait = self.wait = min(QUICK_WAIT, spec.request_timeout_ms / 1000)
        is_tls = spec.url.startswith("https:")
        try:
            # With plain HTTP no request is ever for TLS, and loading the roots takes time.
            roots = httpx.create_ssl_context() if is_tls else False
            super().__init__(
                headers={"A2A-Version": "1.0", "Accept-Encoding": "identity"},
                timeout=httpx.Timeout(None, connect=CONNECT_WAIT),
                verify=roots,
                trust_env=not spec.is_loopback,  # A proxy would read the token.
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise Fault(
                f"Cannot set up HTTP ({type(error).__name__}). Check the node's SSL_CERT_FILE "
                "and its variables for proxies."
            ) from None

    def is_own(self, url: str | httpx.URL) -> bool:
        try:
            given, own = httpx.URL(url), httpx.URL(self._spec.url)
        except (httpx.InvalidURL, ValueError):
            return False
        return (given.scheme, given.netloc) == (own.scheme, own.netloc) and not given.userinfo

    async def send(self, request: httpx.Request, **_: Any) -> httpx.Response:
        url = self._spec.url
        try:
            async with asyncio.timeout(self.wait):
                response = await self._follow(request)
        except TimeoutError:
            raise Outage(
                f"{url} did not answer in {show_duration(self.wait)}. Check it, or raise "
                "requestTimeoutMs under a2a."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = its_words(self._hidden(str(error).encode()).decode() or type(error).__name__)
            advice = "Check that it runs, and the URL."
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = "For a private authority, set SSL_CERT_FILE in the agent's env."
            raise Outage(f"Cannot reach {url}: {cause}. {advice}") from None
        if (status := response.status_code) in (401, 403):
            advice = "Give it a token, with tokenEnv or tokenFile under a2a."
            if self._token:
                advice = f"Put a token that it takes in {self._spec.token_env or 'the tokenFile'}."
            raise Fault(f"{url} wants a log-in (HTTP {status}). {advice}")
        if status in _PASSING:
            raise Outage(f"{url} is busy or down (HTTP {status}). Wait, or ask its operator.")
        return response

    async def _follow(self, request: httpx.Request) -> httpx.Response:
        for _ in range(MAX_REDIRECTS + 1):
            if not self.is_own(request.url):
                place = self._hidden(str(request.url.copy_with(query=None)).encode()).decode()
                raise Fault(
                    f"{self._spec.url} points to {its_words(place)}, which is another origin. If "
                    "that is the agent, write its URL under a2a. If it is a log-in, give a token."
                )
            if self._token:
                request.headers["Authorization"] = f"Bearer {self._token}"
            response = await super().send(request, stream=True, follow_redirects=False)
            try:
                if response.next_request is None:
                    content = self._hidden(await self._read(response))
                    return httpx.Response(response.status_code, content=content, request=request)
                request = response.next_request
            finally:
                await response.aclose()
        raise Fault(f"{self._spec.url} redirects without end. Check the URL.")

    async def _read(self, response: httpx.Response) -> bytes:
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            # A few bytes could unpack to any size.
            raise Fault(f"{self._spec.url} compressed its answer unasked. Tell its operator.")
        content = bytearray()
        async for chunk in response.aiter_raw():
            content += chunk
            if len(content) > MAX_ANSWER:
                most = show_size(MAX_ANSWER)
                raise Fault(f"{self._spec.url} answered with over {most}. Ask it for less.")
        return bytes(content)

    def _hidden(self, content: bytes) -> bytes:
        """An error or an answer may repeat the token, and those are stored."""
        if self._token is None or len(self._token) < SHORTEST_HIDDEN:
            return content
        token = self._token.encode()
        return content.replace(token, HIDDEN).replace(token.replace(b"/", b"\\/"), HIDDEN)
