"""One turn of a model: ask, run its calls, and store the conversation after each."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, UserPromptPart
from pydantic_ai.tools import ToolDefinition

from meshpost.errors import MeshpostError
from node.agents.cost import Cost
from node.agents.model_runner import stopping
from node.agents.model_runner.clipping import clip
from node.agents.model_runner.conversation import Conversation
from node.agents.model_runner.provider import Provider, TooLong
from scheduler.config.model_spec import MIN_CONTEXT, ModelSpec
from scheduler.config.tools import DENIED

END_TURN = "end_turn"
MAX_CALLS = 64  # In one answer.
MAX_NOTE = 2_000  # Characters of a call's arguments, or of its result, in the history.
MAX_SUMMARY = 16_000  # Characters, and no more than a quarter of the context.
MIN_SUMMARY = 1_000  # Characters. Notes are not cut further to make room.
LOOSEST_TOKEN = 4  # Bytes. A prompt that does not fit even so is refused unsent.

_SUMMARISE = (
    "Above is the record of your work so far, which is about to be dropped. Write the notes that "
    "you need to go on: what is asked of you and by whom, what you did and found, what is still "
    "open, and the exact names, ids and paths. Write only the notes, in at most {words} words."
)
_TRUNCATED = "Not run: your answer reached the limit on output, so this call may be incomplete."
_TOO_MANY = f"Not run: an answer may have at most {MAX_CALLS} calls."
_READ_FIRST = "Not run: read the results of your other calls first, then end your turn."
_OVER = "Not run: your turn was over."


class Result(NamedTuple):
    text: str
    must_be_read: bool = False  # It is an error, or it carries mail.
    ends_turn: bool = False
    once_stored: Callable[[], Awaitable[None]] | None = None  # Marks its mail as read.


class Tools(Protocol):
    definitions: list[ToolDefinition]

    async def call(self, name: str, arguments: dict[str, Any]) -> Result: ...


class SavedStep(NamedTuple):
    memory: bytes
    note: str
    cost: Cost = Cost()


class ModelLoop:
    def __init__(
        self,
        spec: ModelSpec,
        provider: Provider,
        tools: Tools,
        store: Callable[[SavedStep], Awaitable[object]],
    ) -> None:
        self._spec, self._provider, self._tools, self._store = spec, provider, tools, store
        self._context = spec.context_tokens  # Lowered when the server turns out to have less.

    async def run(self, memory: bytes | None, prompt: str) -> str:
        """Returns the last text that the model wrote."""
        if (size := len(prompt.encode()) // LOOSEST_TOKEN) > self._spec.context_tokens:
            raise MeshpostError(
                f"Its mail comes to about {size:,} tokens, and its model's contextTokens is "
                f"{self._spec.context_tokens:,}. Send less, or lower maxSignalsPerActivation."
            )
        conversation, said = Conversation.resume(memory, self._provider.hide_key(prompt)), ""
        for step in range(self._spec.max_steps):
            if conversation.is_full(self._context):
                await self._compact(conversation)
            elif step == 0:
                await self._keep(conversation, "")
            try:
                answer = await self._ask_with_room(conversation)
            except (TooLong, stopping.StoppedEarly):
                if step == 0:  # Nothing was done, and this mail would spoil every later turn too.
                    await self._store(SavedStep(memory or b"", ""))
                raise
            calls, text = conversation.add_answer(answer), (answer.text or "").strip()
            truncated = answer.finish_reason == "length"
            said = "" if truncated else text or said
            await self._keep(conversation, stopping.note(answer), answer)
            if not calls or await self._run_calls(conversation, calls, truncated):
                return said
        raise MeshpostError(
            f"The model took {self._spec.max_steps} steps and did not end its turn. "
            "See `meshpost history`; raise maxSteps if the work needs more."
        )

    async def _ask_with_room(self, conversation: Conversation) -> ModelResponse:
        try:
            return await self._ask(conversation)
        except TooLong as error:
            if not conversation.has_a_past:
                raise
            found = error.context or conversation.tokens
            self._context = max(MIN_CONTEXT, min(self._context, found))
        summary = await self._compact(conversation)
        while True:
            try:
                return await self._ask(conversation)
            except TooLong:
                if len(summary) <= MIN_SUMMARY:
                    raise
            summary = clip(summary, len(summary) // 4)
            conversation.compact(summary)

    async def _ask(self, conversation: Conversation) -> ModelResponse:
        """An answer to go on from. Any other is counted and shown, but the model never sees it."""
        answer = await self._provider.ask(conversation.messages, self._tools.definitions)
        if failure := stopping.failure(answer, self._spec):
            await self._keep(conversation, stopping.note(answer), answer)
            raise failure
        return answer

    async def _run_calls(
        self, conversation: Conversation, calls: Sequence[ToolCallPart], truncated: bool
    ) -> bool:
        """Whether the turn is over. It never ends on mail or an error that is still unread."""
        unread = over = False
        for index, call in enumerate(sorted(calls, key=lambda each: each.tool_name == END_TURN)):
            if over:
                result = Result(_OVER)
            elif truncated and call is calls[-1]:
                result = Result(_TRUNCATED, must_be_read=True)
            elif index >= MAX_CALLS:
                result = Result(_TOO_MANY, must_be_read=True)
            elif unread and call.tool_name == END_TURN:
                result = Result(_READ_FIRST)
            else:
                result = await self._tools.call(call.tool_name, call.args_as_dict())
            unread, over = unread or result.must_be_read, over or result.ends_turn
            text = self._provider.hide_key(result.text)
            conversation.add_result(call, text)
            asked = f"{call.tool_name} {clip(call.args_as_json_str(), MAX_NOTE)}"
            if all(each.name != call.tool_name for each in self._tools.definitions):
                asked = f"{DENIED}It has no such tool: {asked}"
            await self._keep(conversation, f"{asked}\n{clip(text, MAX_NOTE)}")
            if result.once_stored:
                await result.once_stored()
        return over

    async def _compact(self, conversation: Conversation) -> str:
        context = self._context
        room, record = min(MAX_SUMMARY, context // 2), conversation.transcript(context * 2 // 3)
        request = f"{record}\n\n{_SUMMARISE.format(words=room // 8)}"
        try:
            answer = await self._provider.ask([ModelRequest([UserPromptPart(request)])])
        except TooLong:
            answer = ModelResponse([])
        # With no summary the record's two ends must do, or the agent would be stuck for good.
        is_usable = (answer.text or "").strip() and answer.finish_reason != "content_filter"
        summary = clip(stopping.note(answer) if is_usable else record, room)
        conversation.compact(summary)
        await self._keep(conversation, f"Compacted the conversation to:\n{summary}", answer)
        return summary

    async def _keep(
        self, conversation: Conversation, note: str, answer: ModelResponse | None = None
    ) -> None:
        used = self._provider.cost_of(answer) if answer else Cost()
        await self._store(SavedStep(conversation.dump(), note, used))
