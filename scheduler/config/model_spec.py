"""`model:` under an agent: the endpoint that the built-in loop talks to.

No message here repeats what was typed, since that may be a key.
"""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from scheduler.config.section import Fault, Section, Source
from scheduler.config.values import FOLDED, Period, Text, from_text

PROVIDERS = ("anthropic", "openai")
MIN_CONTEXT, MAX_CONTEXT = 2_000, 1_000_000
MAX_STEPS, MAX_RETRIES = 10_000, 20

_KEY_FIELDS = ("key", "apikey", "token", "apitoken", "authtoken", "secret")
_NO_KEYS = (
    "Keys do not go in this file. Export the key where the node starts, and name that variable "
    "under keyEnv, as in keyEnv: MY_API_KEY."
)
_FORMS = (
    "Write anthropic:NAME or openai:NAME. Any other server that speaks OpenAI's API is "
    "{provider: openai, name: NAME, baseUrl: URL}."
)


def _named(typed: str) -> dict[str, Any]:
    provider, _, name = (each.strip() for each in typed.partition(":"))
    if provider.lower() not in PROVIDERS or not name:
        raise Fault(f"That is not a provider and a model. {_FORMS}")
    return {"provider": provider, "name": name}


def _provider(typed: str) -> str:
    if typed.strip().lower() not in PROVIDERS:
        raise Fault(f"That is not a provider. {_FORMS}")
    return typed.strip().lower()


def _variable(typed: str) -> str:
    if not (name := re.fullmatch(r"\$?([A-Z_][A-Z0-9_]*)|\$\{([A-Z_][A-Z0-9_]*)\}", typed.strip())):
        raise Fault(f"That is not a variable's name in capitals. {_NO_KEYS}")
    return name[1] or name[2]


def _url(typed: str) -> str:
    advice = "That is not a base URL. Write it like http://127.0.0.1:8080/v1."
    try:
        url = urlsplit(typed.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
    except ValueError:
        raise Fault(advice) from None
    if "@" in url.netloc or url.query or url.fragment:
        raise Fault(f"A base URL has no password and no query. {_NO_KEYS}")
    return url.geturl()


class ModelSpec(Section):
    # Without its URL, a conversation meant for a local server would go to the provider's own.
    needs_value = frozenset({"baseUrl"})

    provider: Annotated[Literal["anthropic", "openai"], from_text(_provider)]
    name: Text
    base_url: Annotated[str, from_text(_url)] | None = None
    api: Annotated[Literal["chat", "responses"], FOLDED] | None = None
    key_env: Annotated[str, from_text(_variable)] | None = None
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 50
    context_tokens: Annotated[int, Field(ge=MIN_CONTEXT, le=MAX_CONTEXT)] = 128_000
    max_output_tokens: Annotated[int, Field(ge=1, le=MAX_CONTEXT)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    retries: Annotated[int, Field(ge=0, le=MAX_RETRIES)] = 6
    retry_delay_ms: Period = 1_000
    request_timeout_ms: Period = 600_000

    @property
    def key_variable(self) -> str | None:
        """A provider's own key never goes to a `baseUrl` unless `keyEnv` asks for that."""
        return self.key_env or (None if self.base_url else f"{self.provider.upper()}_API_KEY")

    @property
    def url_variable(self) -> str:
        return f"{self.provider.upper()}_BASE_URL"

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        for key in given:
            if re.sub(r"[-_]", "", key.lower()) in _KEY_FIELDS:
                raise Fault(_NO_KEYS, key)
        if "provider" not in given and isinstance(given.get("name"), str):
            return given | _named(given["name"])
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api and self.provider != "openai":
            raise Fault("Only openai has a choice of API. Remove this key.", "api")
        return self


def _has_no_key_beside_it(model: ModelSpec, info: ValidationInfo) -> ModelSpec:
    """An agent's `env` is stored with its project. `info.data` has the agent's earlier fields."""
    docker = info.data.get("docker")
    written = {*info.data.get("env", ()), *(docker.env if docker else ())}
    for name in (model.key_variable, f"{model.provider.upper()}_API_KEY"):
        if name in written:
            raise Fault(
                f"Keys do not go in this file. Remove {name} from the agent's env, and export it "
                "where the node starts."
            )
    if model.url_variable in written:
        raise Fault(f"Remove {model.url_variable} from the agent's env, and set baseUrl here.")
    return model


Model = Annotated[ModelSpec, from_text(_named), AfterValidator(_has_no_key_beside_it)]
