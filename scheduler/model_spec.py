"""`model:` under an agent: the endpoint that the built-in loop talks to."""

from typing import Annotated

from scheduler.section import Section
from scheduler.values import Text, from_text


class ModelSpec(Section):
    name: Text

    @property
    def secrets(self) -> list[str]:
        """The variables that a container needs from the node's environment."""
        return []


Model = Annotated[ModelSpec, from_text(lambda name: {"name": name})]
