"""Joins a turn to its node: the settings, the key, the stored conversation and the tools."""

import ctypes
import sys
from collections.abc import Callable

from meshpost.client.asynchronous import AsyncClient
from node.agents.model_runner.loop import Step, Turn
from node.agents.model_runner.provider import Provider
from node.agents.model_runner.toolkit import Toolkit
from node.agents.tools import Toolbox
from scheduler.config.model_spec import ModelSpec

MAX_RESULT = 32_000  # Bytes of one tool's result. With a small context, about a sixth of that.
MIN_RESULT = 2_000
_PR_SET_DUMPABLE = 4


async def run(prompt: str, warn: Callable[[str], None]) -> str:
    """Returns the model's last text. `warn` gets a line before each retry of a request."""
    _close_own_memory()
    async with AsyncClient() as client:
        about, begun = await client.call("self"), await client.call("model.begin")
        spec, allowed = (about["settings"][each] for each in ("model", "tools"))
        spec = ModelSpec.model_validate(spec)
        provider = Provider(spec, begun["key"], begun["baseUrl"], warn)
        room = max(MIN_RESULT, min(MAX_RESULT, spec.context_tokens // 2))

        async def store(step: Step) -> None:
            used = {"inputTokens": step.input_tokens, "outputTokens": step.output_tokens}
            await client.call("step", memory=step.memory, note=step.note, **used)

        async with Toolbox(page=room) as toolbox:
            toolkit = Toolkit(toolbox, await toolbox.tools(), allowed, about["inContainer"], room)
            memory = (await client.call("memory.get"))["content"]
            return await Turn(spec, provider, toolkit, store).run(memory, prompt)


def _close_own_memory() -> None:
    """The shell tool runs as the same user, and could otherwise read the key through /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
