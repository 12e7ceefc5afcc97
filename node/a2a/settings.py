"""What the operator has asked of the gateway. It is stored, so that it comes back the same."""

import json
import ssl
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple
from urllib.parse import urlsplit

from envelope.endpoint import Endpoint, tidy
from meshpost.errors import BadInput
from meshpost.text import quoted, quoted_path
from node.store import database

DEFAULT_LISTEN = "127.0.0.1:0"  # Any free port, since nodes may share a machine. It is then kept.
MAX_EXPOSED = 100
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_SETTING = "a2a gateway"


class Settings(NamedTuple):
    is_on: bool = False
    exposed: Sequence[str] = ()  # Each with its node.
    listen: str = DEFAULT_LISTEN
    cert: str | None = None
    key: str | None = None
    url: str | None = None  # Where callers reach it, if not where it listens.

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.exactly(self.listen)

    def moved_to(self, place: Endpoint) -> "Settings":
        """A certificate and a URL belong to the place that they were given for."""
        if place == self.endpoint._replace(port=0):
            place = self.endpoint
        return Settings(self.is_on, self.exposed, str(place))


def read(db: Connection) -> Settings:
    return Settings(**json.loads(database.setting(db, _SETTING) or "{}"))


def write(db: Connection, settings: Settings) -> None:
    database.set_setting(db, _SETTING, json.dumps(settings._asdict()))


def parse_url(typed: str) -> str:
    url = tidy(typed)
    try:
        parts = urlsplit(url)
        is_whole = parts.hostname and parts.port != 0 and parts.scheme in ("http", "https")
    except ValueError:
        is_whole = False
    if not is_whole or not (url.isascii() and url.isprintable()) or set(url) & set(" ?#@"):
        raise BadInput(f"{quoted(typed)} is not a plain URL. Write it like https://gate.example.")
    if parts.scheme == "http" and parts.hostname not in LOOPBACK_NAMES:
        raise BadInput("Callers would send their tokens in the clear. Give an https:// URL.")
    return url


def tls_for(settings: Settings) -> ssl.SSLContext | None:
    if settings.cert is None:
        return None

    def no_password() -> str:
        raise BadInput("The key has a password, which a node cannot ask for. Give one without.")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = " and ".join(quoted_path(each) for each in (settings.cert, settings.key) if each)
    try:
        context.load_cert_chain(settings.cert, settings.key, no_password)
    except (ssl.SSLError, ValueError):
        raise BadInput(
            f"No certificate with its own key is in {files}. Give both as PEM, with --cert and "
            "--key."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot read {files}: {error.strerror}. Check --cert and --key.") from None
    return context
