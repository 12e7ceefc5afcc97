"""What the node and a toolpack's process say to each other: JSON text, in frames."""

from typing import Any, Literal

from pydantic import BaseModel

from meshpost.protocol.codec import frame
from meshpost.units import MIB
from scheduler.toolpacks.authoring import Agent, Signal

MAX_TEXT = MIB  # Of a call's arguments, of a result that is text, and of a pack's schemas.
MAX_ERROR = 2_000  # Characters.


class Tool(BaseModel):
    description: str
    input_schema: dict[str, Any]
    timeout: float


class Contents(BaseModel):
    tools: dict[str, Tool] = {}
    hooks: dict[str, float] = {}  # Each with its timeout.


class Request(BaseModel):
    function: str
    agent: str = ""
    activation: str | None = None
    arguments: str = "{}"
    now: float = 0
    agents: list[Agent] = []


class Answer(BaseModel):
    """One for each request. A process's first comes unasked, and has its contents."""

    fault: Literal["arguments", "refused", "raised"] | None = None
    error: str = ""
    contents: Contents = Contents()
    result: Any = None
    signals: list[Signal] = []
    again: float | None = None


def packed(message: Request | Answer) -> bytes:
    return frame({"json": message.model_dump_json()})
