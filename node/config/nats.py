"""`node.nats` in node.yaml. It says where secrets are and holds none, so it is safe to print."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from envelope.endpoint import Endpoint, tidy
from meshpost.errors import BadInput
from meshpost.units import DAY, GIB, MIB, MINUTE
from scheduler.config.section import Fault, Section, Source
from scheduler.config.values import FOLDED, ONE_OR_LIST, Duration, FilePath, Size, Text, Variable

MAX_URLS = 16
DEFAULT_PORT = 4222

_URL = re.compile(r"(?:(nats|tls)://)?([^/]+?)(:\d+)?/?")


def _url(typed: str) -> str:
    """No fault repeats what was typed, which may hold a password."""
    if "@" in typed:
        raise Fault(
            "Keep credentials out of the URL. Use tokenFile or tokenEnv, or user with "
            "passwordFile or passwordEnv."
        )
    try:
        if match := _URL.fullmatch(tidy(typed).lower()):
            server = Endpoint.exactly(match[2] + (match[3] or f":{DEFAULT_PORT}"))
            if server.port:
                return f"{match[1] or 'nats'}://{server}"
    except BadInput:
        pass
    if re.match(r"wss?://", tidy(typed).lower()):
        raise Fault("WebSocket is not supported. Give the nats:// or tls:// address.")
    raise Fault("Write it like nats://nats.example:4222, or tls://nats.example:4222.")


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]{1,32}", name):
        raise Fault("Use 1 to 32 of a-z, 0-9, _ and -.")
    return name


def _switch(value: Any) -> Any:
    word = value.strip().lower() if isinstance(value, str) else None
    return {"true": {}, "yes": {}, "on": {}, "false": None, "no": None, "off": None}.get(
        word or "", value
    )


class TlsSettings(Section):
    ca: FilePath | None = None  # Without it, the system's authorities.
    cert: FilePath | None = None
    key: FilePath | None = None  # Without it, the key is in `cert`.
    handshake_first: bool = False  # For a server that says nothing before TLS.

    @model_validator(mode="after")
    def _key_has_cert(self) -> Self:
        if self.key and not self.cert:
            raise Fault("A key needs its certificate. Add `cert`.", "key")
        return self


class NatsSettings(Section):
    needs_value = frozenset({"tls"})

    url: Annotated[
        list[Annotated[str, AfterValidator(_url)]],
        Field(min_length=1, max_length=MAX_URLS),
        ONE_OR_LIST,
    ]
    credentials: FilePath | None = None
    token_file: FilePath | None = None
    token_env: Variable | None = None
    user: Text | None = None
    password_file: FilePath | None = None
    password_env: Variable | None = None
    tls: Annotated[TlsSettings | None, BeforeValidator(_switch)] = None
    name: Annotated[str, AfterValidator(_name), FOLDED] = "meshpost"
    replicas: Annotated[int, Field(ge=1, le=5)] = 1
    size: Annotated[Size, Field(ge=MIB)] = GIB
    keep: Annotated[Duration, Field(ge=2 * MINUTE, le=365 * DAY)] = 7 * DAY

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        for secret in ("token", "password"):
            if secret in given:
                advice = f"Keep secrets out of this file. Use {secret}File or {secret}Env."
                raise Fault(advice, secret)
        if isinstance(urls := given.get("url"), str):  # As the NATS tools take them.
            given["url"] = urls.strip(", ").split(",")
        return given

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        ways = {
            "credentials": self.credentials,
            "tokenFile": self.token_file,
            "tokenEnv": self.token_env,
            "passwordFile": self.password_file,
            "passwordEnv": self.password_env,
        }
        given = [key for key, value in ways.items() if value]
        if len(given) > 1:
            raise Fault(f"It cannot go with {given[0]}. Keep one of them.", given[1])
        has_password = bool(self.password_file or self.password_env)
        if self.user and not has_password:
            raise Fault("A user needs a password. Add passwordFile or passwordEnv.", "user")
        if has_password and not self.user:
            raise Fault("A password needs a user. Add `user`.", given[0])
        return self


def _section(value: Any) -> Any:
    if isinstance(value, str | list):
        return None if str(value).strip().lower() == "none" else {"url": value}
    return value


Nats = Annotated[NatsSettings | None, BeforeValidator(_section)]
