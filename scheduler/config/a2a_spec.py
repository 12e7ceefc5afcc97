"""`a2a:` under an agent: the outside agent that gets its mail and tasks.

No message here repeats what was typed, since that may be a token.
"""

import ipaddress
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from scheduler.config.section import Fault, Section, Source
from scheduler.config.values import FilePath, Period, from_text

_TOKEN_FIELDS = ("token", "bearer", "bearertoken", "authorization", "key", "apikey", "secret")
NO_TOKENS = (
    "Tokens do not go in this file. Name a variable of the node under tokenEnv, as in "
    "tokenEnv: MY_TOKEN, or a file under tokenFile."
)


def _url(typed: str) -> str:
    try:
        url = urlsplit(typed.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
        if re.search(r"\s", typed.strip()) or not url.hostname.encode("idna"):
            raise ValueError
    except ValueError:
        raise Fault("That is not a URL. Write it like https://agents.example.org/name.") from None
    if "@" in url.netloc or url.query or url.fragment:
        raise Fault(f"An agent's URL has no password and no query. {NO_TOKENS}")
    return url.geturl()


def _variable(typed: str) -> str:
    if not (name := re.fullmatch(r"\$?([A-Z_][A-Z0-9_]*)|\$\{([A-Z_][A-Z0-9_]*)\}", typed.strip())):
        raise Fault(f"That is not a variable's name in capitals. {NO_TOKENS}")
    if (found := name[1] or name[2]).startswith("MESHPOST_"):
        raise Fault("Names that start with MESHPOST_ are the node's own. Choose another.")
    return found


class A2aSpec(Section):
    url: Annotated[str, from_text(_url)]
    token_env: Annotated[str, from_text(_variable)] | None = None
    token_file: FilePath | None = None
    request_timeout_ms: Period = 300_000

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        for key in given:
            if re.sub(r"[-_]", "", key.lower()) in _TOKEN_FIELDS:
                raise Fault(NO_TOKENS, key)
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token_env and self.token_file:
            raise Fault("Give one of tokenEnv and tokenFile. Remove the other.", "tokenFile")
        is_private = self.url.startswith("https:") or self.is_loopback
        if (self.token_env or self.token_file) and not is_private:
            raise Fault("Plain HTTP would show the token to the network. Use https.", "url")
        return self


A2a = Annotated[A2aSpec, from_text(lambda url: {"url": url})]
