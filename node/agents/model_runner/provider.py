"""Asks a provider for a model's next answer, and tries again while that may help."""

import random
import re
from collections.abc import Callable, Sequence
from typing import Any

import anyio
from pydantic_ai import exceptions as errors
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from envelope.backoff import Backoff
from meshpost.errors import MeshpostError
from node.agents.cost import Cost, priced
from node.agents.model_runner.clipping import clip
from scheduler.config.model_spec import ModelSpec

MAX_PAUSE = 60  # Seconds, by our own backoff.
MAX_RETRY_AFTER = 300  # Seconds, when the provider names a time.
MAX_ERROR = 500  # Characters of a provider's own words.
MIN_KEY = 8  # Characters. A shorter one is a placeholder, and hiding it would garble words.
HIDDEN = "[key]"
_NO_KEY = "none"  # The SDKs want one, and would otherwise look in the environment.

# The library knows the large providers' words for a full context. These are the other servers':
# llama.cpp, LM Studio, Ollama, vLLM, TGI, and hosted ones that speak a large provider's API.
_FULL_CONTEXT = re.compile(
    r"(exceed|(greater|longer|larger) than|overflow).{0,40}context[ _](size|length|window|limit)"
    r"|context[ _](size|length|window|limit).{0,20}exceed"
    r"|(prompt|input) (is )?too long|max(imum)?[ _](context|prompt|model|allowed input)[ _]len"
    r"|(input|prompt) token count.{0,20}exceeds|reduce the length of the messages"
    r"|exceeded model token limit|prompt exceeds max length|range of input length"
    r"|`inputs` (tokens \+|must have less than)",
    re.IGNORECASE,
)
_CONTEXT_SIZE = re.compile(r"(?:n_ctx\W+|maximum context length is )(\d{1,9})\b")


class ProviderFailed(MeshpostError):
    """The provider gave no answer, and trying again at once will not change that."""


class TooLong(ProviderFailed):
    """The conversation does not fit the model's context."""

    def __init__(self, message: str, context: int | None = None) -> None:
        super().__init__(message)
        self.context = context  # In tokens, if the server said.


class Provider:
    def __init__(
        self, spec: ModelSpec, key: str | None, url: str | None, warn: Callable[[str], None]
    ) -> None:
        if key is None and (spec.key_env or url is None):
            raise MeshpostError(
                f"{spec.key_variable} is not set for the node. Export it, run "
                "`meshpost restart`, and then `meshpost agents retry` for this agent."
            )
        if key and not all("!" <= each <= "~" for each in key):
            raise MeshpostError(
                f"{spec.key_variable} has a space or a character that no key has. Copy it again."
            )
        self._spec, self._key, self._warn, self._url = spec, key or "", warn, url
        self._model = _connect(spec, key or _NO_KEY, url)
        self._settings = ModelSettings(timeout=spec.request_timeout_ms / 1000)
        if spec.provider == "anthropic" and url is None:
            self._settings["cache"] = True
        if spec.max_output_tokens:
            self._settings["max_tokens"] = spec.max_output_tokens
        if spec.temperature is not None:
            self._settings["temperature"] = spec.temperature

    def hide_key(self, text: str) -> str:
        return text.replace(self._key, HIDDEN) if len(self._key) >= MIN_KEY else text

    def cost_of(self, answer: ModelResponse) -> Cost:
        usage = answer.usage
        cached = usage.cache_read_tokens, usage.cache_write_tokens
        used = Cost(usage.input_tokens, usage.output_tokens, *cached)
        return priced(used, answer.model_name or self._spec.name, self._url)

    async def ask(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition] = ()
    ) -> ModelResponse:
        spec, failures = self._spec, 0
        backoff = Backoff(spec.retry_delay_ms / 1000, 2, MAX_PAUSE)
        while True:
            try:
                return await self._request(messages, tools)
            except Exception as error:  # A server that is only nearly compatible may cause any.
                failures += 1
                said = clip(self.hide_key(str(error) or "no answer in time"), MAX_ERROR)
                problem = f"{spec.provider}:{spec.name} failed: {said.rstrip('.')}."
                if _is_too_long(error):
                    size = _CONTEXT_SIZE.search(str(error))
                    advice = "Check the model's contextTokens."
                    raise TooLong(f"{problem} {advice}", int(size[1]) if size else None) from None
                if failures > spec.retries or not _may_pass(error):
                    raise ProviderFailed(f"{problem} {_advice(error, spec)}") from None
                asked = min(getattr(error, "retry_after", None) or 0, MAX_RETRY_AFTER)
            pause = max(backoff.delay(failures, random.random()), asked)
            self._warn(f"{problem} Retry {failures} of {spec.retries} in {pause:.1f} s.")
            await anyio.sleep(pause)

    async def _request(
        self, messages: Sequence[ModelMessage], tools: Sequence[ToolDefinition]
    ) -> ModelResponse:
        # The SDKs' own timeout is for each read, so a trickle would never meet it.
        with anyio.fail_after(self._spec.request_timeout_ms / 1000):
            answer = await model_request(
                self._model,
                messages,
                model_settings=self._settings,
                model_request_parameters=ModelRequestParameters(function_tools=list(tools)),
            )
        # A proxy may quote the request's headers in what passes for an answer.
        stored = self.hide_key(ModelMessagesTypeAdapter.dump_json([answer]).decode())
        [clean] = ModelMessagesTypeAdapter.validate_json(stored)
        assert isinstance(clean, ModelResponse)
        return clean


def _connect(spec: ModelSpec, key: str, url: str | None) -> Model:
    """Each SDK takes about a second to import, so only the one in use is."""
    options: dict[str, Any] = {"api_key": key, "max_retries": 0}
    if spec.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # Its SDK adds the /v1 that OpenAI's expects to be given.
        url = url and url.rstrip("/").removesuffix("/v1")
        anthropic = AsyncAnthropic(base_url=url, **options)
        return AnthropicModel(spec.name, provider=AnthropicProvider(anthropic_client=anthropic))

    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    client = AsyncOpenAI(base_url=url, **options)
    provider = (
        OpenAICompatibleProvider("compatible", openai_client=client)
        if url
        else OpenAIProvider(openai_client=client)
    )
    # OpenAI's newer models take tools only on its responses API, which few other servers have.
    if spec.api == "chat" or (url and spec.api is None):
        return OpenAIChatModel(spec.name, provider=provider)
    return OpenAIResponsesModel(spec.name, provider=provider)


def _is_too_long(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    if status == 413 or isinstance(error, errors.ModelContextWindowExceededError):
        return True
    # A limit on the rate may be put in such words too, and waiting cures that.
    return status != 429 and bool(_FULL_CONTEXT.search(str(error)))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, errors.ModelQuotaExceededError | errors.ModelRequestRejectedError):
        return False
    if isinstance(error, errors.ModelHTTPError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, errors.ModelAPIError | TimeoutError)


def _advice(error: Exception, spec: ModelSpec) -> str:
    match getattr(error, "status_code", None):
        case 401 | 403 if spec.key_variable:
            return f"Check {spec.key_variable} in the node's environment."
        case 401 | 403:
            return "With a baseUrl, a key is sent only if keyEnv names its variable."
        case 404:
            return "Check the model's name and baseUrl."
        case 400 | 422:
            return "Check the model's settings, or start afresh with `meshpost agents forget`."
        case _:
            return "Check the provider, and then run `meshpost agents retry` for this agent."
