"""`client:` under an agent: a coding agent's own program, run without a terminal."""

from typing import Annotated, Literal

from scheduler.section import Section
from scheduler.values import FOLDED, from_text


class ClientSpec(Section):
    name: Annotated[Literal["claude", "codex", "gemini"], FOLDED]

    @property
    def secrets(self) -> list[str]:
        """The variables that a container needs from the node's environment."""
        return []


Client = Annotated[ClientSpec, from_text(lambda name: {"name": name})]
