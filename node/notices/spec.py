"""`notices` in node.yaml. It says where secrets are and holds none."""

import hashlib
import posixpath
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from meshpost.text import did_you_mean, quoted
from meshpost.units import DAY
from scheduler.config.agent_spec import command_words
from scheduler.config.section import Fault, Section, Source
from scheduler.config.values import FOLDED, Duration, Variable, from_text

HELD, MAIL, FAILED, SUBMITTED = TOPICS = ("held", "mail", "failed", "submitted")
MAX_NOTICES = 16
HEADER_VALUE = re.compile(r"[ -~]{1,4096}")

_FRAMING = ("content-length", "transfer-encoding", "connection")


def _topic(typed: str) -> str:
    if (name := typed.strip().lower()) not in TOPICS:
        advice = did_you_mean(name, TOPICS, f"Choose from {', '.join(TOPICS)}.")
        raise Fault(f"{quoted(typed)} is not something that a notice tells of. {advice}")
    return name


def _url(typed: str) -> str:
    """No fault repeats what was typed: a hook's path is often its password."""
    url = typed.strip()
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or " " in url or not url.isprintable():
        raise Fault("Write a whole URL with no spaces, such as https://ntfy.example/topic.")
    if "@" in parts.netloc:
        raise Fault("Keep credentials out of the URL. Use tokenEnv or headersEnv.")
    return url


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
        raise Fault(f"{quoted(name)} cannot name a header. Use letters, digits and dashes.")
    if name.lower() in _FRAMING:
        raise Fault(f"The node sets {name} itself. Remove it.")
    return name.lower()


def _header_value(typed: str) -> str:
    if not HEADER_VALUE.fullmatch(typed.strip()):
        raise Fault("A header takes one line of ASCII, of 1 to 4,096 characters.")
    return typed.strip()


HeaderName = Annotated[str, AfterValidator(_header_name)]


class NoticeSpec(Section):
    needs_value = frozenset({"on", "command", "webhook"})

    on: Annotated[
        list[Annotated[str, from_text(_topic)]],
        Field(min_length=1),
        from_text(lambda typed: typed.replace(",", " ").split()),
    ] = Field(default_factory=lambda: list(TOPICS))
    command: Annotated[list[str], from_text(command_words)] | None = None
    webhook: Annotated[str, AfterValidator(_url)] | None = None
    format: Annotated[Literal["json", "text"], FOLDED] = "json"
    headers: dict[HeaderName, Annotated[str, AfterValidator(_header_value)]] = Field(
        default_factory=dict
    )
    headers_env: dict[HeaderName, Variable] = Field(default_factory=dict)
    token_env: Variable | None = None
    bodies: bool = False
    merge: Annotated[Duration, Field(le=DAY)] = 30
    timeout: Annotated[Duration, Field(le=300)] = 15

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        if "token" in given:
            raise Fault("Keep secrets out of this file. Use tokenEnv.", "token")
        if "url" in given:
            raise Fault("Unknown key. Write it as webhook: URL.", "url")
        return given

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if self.command is not None and self.webhook:
            raise Fault("It cannot go with command. Make them two notices.", "webhook")
        if self.command is not None:
            self._check_command(self.command)
        elif not self.webhook:
            raise Fault("A notice needs a command or a webhook. Add one.")
        if "authorization" in self.headers:
            raise Fault("Keep secrets out of this file. Use tokenEnv or headersEnv.", "headers")
        if self.token_env and "authorization" in self.headers_env:
            raise Fault("headersEnv sets Authorization too. Keep one of them.", "tokenEnv")
        return self

    def _check_command(self, words: list[str]) -> None:
        if not (words and words[0].strip()):
            raise Fault("It names no program. Write [program, argument].", "command")
        if any(re.fullmatch(r"\$\{?MESHPOST_\w+\}?", word) for word in words):
            raise Fault(
                "A command runs without a shell, so nothing fills in a variable. "
                """Write [sh, -c, 'program "$MESHPOST_TITLE"'].""",
                "command",
            )
        for key, value in (
            ("headers", self.headers),
            ("headersEnv", self.headers_env),
            ("tokenEnv", self.token_env),
        ):
            if value:
                raise Fault("It is for a webhook, and this notice has a command. Remove it.", key)

    @property
    def words(self) -> list[str]:
        program, *arguments = self.command or [""]
        return [posixpath.expanduser(program), *arguments]

    @property
    def target(self) -> str:
        """Enough to recognise it in a log: its program or its host."""
        return urlsplit(self.webhook).netloc if self.webhook else self.words[0]

    @property
    def variables(self) -> list[str]:
        return [*self.headers_env.values(), *filter(None, [self.token_env])]

    @property
    def key(self) -> str:
        """The same for as long as its settings are, wherever it stands in the list."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


class OperatorNotice(NoticeSpec):
    """What `node.operator` is told, by mail. It gets the mail for `user` itself."""

    to: str

    @classmethod
    def of(cls, address: str) -> Self:
        return cls.model_construct(to=address, on=[HELD, FAILED, SUBMITTED])

    @property
    def target(self) -> str:
        return self.to


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


Notices = Annotated[list[NoticeSpec], Field(max_length=MAX_NOTICES), BeforeValidator(_listed)]
