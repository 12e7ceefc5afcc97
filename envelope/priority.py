"""The four priorities. A lower number is more urgent."""

from enum import IntEnum

from meshpost.errors import BadInput
from meshpost.text import quoted


class Priority(IntEnum):
    P0 = 0
    P1 = 1
    P2 = 2
    P3 = 3

    @classmethod
    def parse(cls, typed: str) -> "Priority":
        try:
            return cls["P" + typed.strip().upper().removeprefix("P")]
        except KeyError:
            raise BadInput(
                f"{quoted(typed)} is not a priority. Use P0 (most urgent), P1, P2 or P3."
            ) from None


# Indexing this is several times quicker than calling the enum, which counts for each message.
PRIORITIES = tuple(Priority)
