"""What the node remembers of a client's conversation. The client keeps the words itself."""

from typing import Self

from pydantic import BaseModel, ValidationError


class Conversation(BaseModel):
    client: str
    session: str | None = None
    # What the client's own count had reached, if it counts over the whole conversation.
    input_tokens: int = 0
    output_tokens: int = 0

    @classmethod
    def recalled(cls, client: str, memory: bytes | None) -> Self:
        """A new one, unless the memory is this client's: the agent may have had another runner."""
        try:
            kept = cls.model_validate_json(memory or b"")
        except ValidationError:
            return cls(client=client)
        return kept if kept.client == client else cls(client=client)

    def advance(self, input_total: int, output_total: int) -> tuple[int, int]:
        """The tokens used since the last totals."""
        used = input_total - self.input_tokens, output_total - self.output_tokens
        self.input_tokens, self.output_tokens = input_total, output_total
        return used if min(used) >= 0 else (input_total, output_total)

    def as_memory(self) -> bytes:
        return self.model_dump_json().encode()
