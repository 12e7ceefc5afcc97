"""Where a node listens or can be dialled: `HOST:PORT`."""

import re
import unicodedata
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted

_ENDPOINT = re.compile(
    r"(?:\[([0-9a-f:.]{2,45})\]|((?:[a-z0-9_-]{1,63}\.){0,8}[a-z0-9_-]{1,63}\.?)):([0-9]{1,5})"
)
_MAX_LENGTH = 260
_MAX_PASTED = 1_024
_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, typed: str) -> "Endpoint":
        """As a person types or pastes it."""
        return cls.exactly(tidy(typed).removeprefix("tcp://"))

    @classmethod
    def exactly(cls, typed: str) -> "Endpoint":
        match = _ENDPOINT.fullmatch(typed.strip().lower())
        if match and int(match[3]) <= 65535 and len(match[0]) <= _MAX_LENGTH:
            with suppress(ValueError):
                host = str(IPv6Address(match[1])) if match[1] else match[2]
                if not host.strip("0123456789."):
                    IPv4Address(host)  # The resolver would read 10.0.1 as 10.0.0.1.
                return cls(host, int(match[3]))
        raise BadInput(
            f"{quoted(typed)} is not HOST:PORT{_cause(typed[:_MAX_PASTED].strip().lower())}. "
            "Write it like 0.0.0.0:7411, beta.example:7411 or [::1]:7411."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def tidy(pasted: str) -> str:
    """An address without what copying adds: invisible characters, line breaks and quotes."""
    if len(pasted) > _MAX_PASTED:
        return pasted
    text = unicodedata.normalize("NFKC", pasted)
    text = "".join(each for each in text if unicodedata.category(each) != "Cf")
    text = re.sub(r"\\?[\r\n]\s*| +(?=:)|(?<=:) +(?=[0-9]+\W*$)", "", text.strip())
    return text.lstrip(f"{_QUOTES}<( ").rstrip(f"{_QUOTES}>) .,;/")


def _cause(text: str) -> str:
    host, colon, port = text.rpartition(":")
    if len(words := re.split(r"[\s,]+", text)) > 1:
        found = [word for word in map(tidy, words) if _ENDPOINT.fullmatch(word)]
        if len(found) > 1:
            return ": it is several addresses, so give each by itself"
        return f": leave out the words around {quoted(found[0])}" if found else ": it has a space"
    if "://" in text:
        return f": leave out {quoted(text.partition('://')[0] + '://')}, and any path"
    if "@" in text:
        return ": leave out the user's name and the @"
    if "/" in text:
        return ": leave out the / and what follows it"
    if not text.isascii():
        return ": it has a character that is not ASCII"
    if ":" in host and not text.startswith("["):
        return ": it has several colons, and an IPv6 address needs brackets"
    if not (colon and port) or text.endswith("]"):
        return ": it has no port" if text else ": it is empty"
    if not (port.isdigit() and int(port) <= 65535):
        return ": a port is a number up to 65535"
    if not host:
        return ": it has no host"
    if not host.strip("0123456789."):
        return ": an IPv4 address is four numbers up to 255"
    return ": its host is cut short or mistyped"
