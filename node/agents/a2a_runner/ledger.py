"""What an `a2a` agent remembers: each thread's context, and each outside task. No I/O."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from meshpost.units import MIB

MAX_THREADS, MAX_EXCHANGES = 2_000, 1_000  # Past these, the oldest are forgotten.
MAX_KEPT_ANSWER = MIB


class Exchange(BaseModel):
    """One message on its way through the outside agent."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    message: str
    # With its sender, since a peer may name any thread, and must not join another's context.
    thread: str
    task: str | None = None  # meshpost's.
    outside: str = ""  # The outside task that it began, or goes on with.
    was_tried: bool = False  # It may have arrived.
    has_arrived: bool = False
    doubt: str = ""  # A message that may have begun an outside task, whose id was never heard.
    question: tuple[int, str] | None = None  # The time and id of the status that it answers.
    awaits_answer: bool = False  # The outside task has asked something in return.
    has_ended: bool = False
    answer: bytes | None = None  # One that came with no task, and so cannot be fetched again.


class Ledger(BaseModel):
    url: str
    contexts: dict[str, str] = Field(default_factory=dict)
    exchanges: list[Exchange] = Field(default_factory=list)

    @classmethod
    def from_memory(cls, url: str, memory: bytes | None) -> Self:
        """A new one, unless the memory is of this URL: ids mean nothing to another agent."""
        try:
            kept = cls.model_validate_json(memory or b"")
        except ValidationError:
            return cls(url=url)
        return kept if kept.url == url else cls(url=url)

    def as_memory(self) -> bytes:
        return self.model_dump_json().encode()

    def exchange_for(self, message: str, thread: str, task: str | None, resumes: bool) -> Exchange:
        """Its own, if it has come before. A new one takes over the outside task that it answers."""
        if known := next((each for each in self.exchanges if each.message == message), None):
            return known
        new = Exchange(message=message, thread=thread, task=task)
        for each in reversed(self.exchanges):
            if (each.thread, each.task) == (thread, task) and (
                resumes if task else each.awaits_answer
            ):
                self.exchanges.remove(each)
                new.outside, new.doubt = each.outside, each.doubt
                break
        self.exchanges = [*self.exchanges, new][-MAX_EXCHANGES:]
        return new

    def give_up(self, thread: str, task: object) -> None:
        """Its giver has ended that task, so no answer to its question will come."""
        for each in self.exchanges:
            if each.task and (each.thread, each.task) == (thread, task):
                each.awaits_answer = False

    def keep_answer(self, exchange: Exchange, answer: bytes) -> None:
        for each in self.exchanges:
            each.answer = None
        exchange.answer = answer if len(answer) <= MAX_KEPT_ANSWER else None

    def keep_context(self, thread: str, context: str) -> None:
        if context:
            self.contexts.pop(thread, None)
            self.contexts[thread] = context
        if len(self.contexts) > MAX_THREADS:
            del self.contexts[next(iter(self.contexts))]
