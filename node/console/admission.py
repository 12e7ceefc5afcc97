"""Which requests the console answers. No I/O."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

from starlette.requests import cookie_parser

from envelope.endpoint import Endpoint
from meshpost.errors import BadInput

SIGN_IN, METRICS, STATIC = "/sign-in", "/metrics", "/static/"
LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
READING = ("GET", "HEAD")


class Secrets(NamedTuple):
    token: str  # In the sign-in link.
    cookie_name: str
    cookie: str
    metrics_token: str  # Opens /metrics alone, so that a scraper cannot approve mail.


class Refusal(NamedTuple):
    status: int
    heading: str
    advice: str


NOT_SIGNED_IN = Refusal(
    401,
    "Sign in to continue",
    "Run `meshpost console` on the node's machine, and open the link that it prints.",
)
FOREIGN_HOST = Refusal(
    403,
    "That is not this console's address",
    "Open the link that `meshpost console` prints. To use a name, give it in `--listen`.",
)
FOREIGN_ORIGIN = Refusal(
    403, "That request came from another site", "Nothing was changed. Use the console's own pages."
)


def refusal(
    method: str, path: str, headers: Mapping[str, str], hosts: frozenset[str], known: Secrets
) -> Refusal | None:
    """`hosts` are the names of this listener. Any port will do, since a tunnel changes it."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    if _name(host) not in hosts:  # Such as a site's own name, rebound to this machine.
        return FOREIGN_HOST
    # Another port of this host is the same site to a cookie, so SameSite is not enough.
    if (origin is not None or method not in READING) and origin != f"http://{host}":
        return FOREIGN_ORIGIN
    is_foreign = headers.get("sec-fetch-site") in ("same-site", "cross-site")
    if is_foreign and headers.get("sec-fetch-dest") != "document":
        return FOREIGN_ORIGIN
    if method in READING and (path == SIGN_IN or path.startswith(STATIC)):
        return None
    if matches(cookie_parser(headers.get("cookie", "")).get(known.cookie_name), known.cookie):
        return None
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    is_scraper = scheme.lower() == "bearer" and (
        matches(bearer, known.metrics_token) or matches(bearer, known.token)
    )
    return None if is_scraper and path == METRICS and method in READING else NOT_SIGNED_IN


def matches(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").strip().encode(errors="replace"), secret.encode())


def _name(host: str) -> str | None:
    has_port = ":" in host.rpartition("]")[2]
    try:
        return Endpoint.parse(host if has_port else f"{host}:80").host
    except BadInput:
        return None
