"""The table of the kinds of message. A new kind is a folder with a `Handler`, and a line here."""

from importlib import import_module

from envelope.message import BOUNCE, MESSAGE
from node.mail.handler import Handler

# In the order in which they act. Channels come before timers: a copy of a post that a timer sent is
# the channel's to answer for.
_FOLDERS = (
    "tasks",
    "channels",
    "timers",
    "notices",
    "jobs",
    "remote",
    "permissions",
    "a2a",
)

HANDLERS: list[type[Handler]] = [
    import_module(f"node.mail.{folder}.handler").HANDLER for folder in _FOLDERS
]
KINDS = (MESSAGE, BOUNCE, *(kind for handler in HANDLERS for kind in handler.kinds))
