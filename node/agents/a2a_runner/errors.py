"""How an exchange with an outside agent goes wrong, by what is to become of the mail."""

from meshpost.errors import MeshpostError
from meshpost.text import flattened, printable, shortened

MAX_QUOTE = 600  # Characters of its own words. The next step must fit in a receipt too.


class Fault(MeshpostError):
    """The activation fails, and the mail stays."""


class Outage(Fault):
    """It may pass by itself."""


class Missing(Fault):
    """The outside agent has no such page or task."""


class Declined(MeshpostError):
    """This message can never succeed, so it bounces."""


def its_words(text: str) -> str:
    """On one line, in quotes that they cannot close, so that they never pass for the node's."""
    line = printable(flattened(text[: 2 * MAX_QUOTE])).replace('"', "'")
    return f'"{shortened(line, MAX_QUOTE)}"'
