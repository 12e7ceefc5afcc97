"""Send and receive meshpost's mail from Python: the clients, their records and their errors.

The public names load on first use, so that a command pays only for what it needs.
"""

from meshpost.hints import TYPE_CHECKING

if TYPE_CHECKING:
    from meshpost.client.asynchronous import AsyncClient
    from meshpost.client.blocking import Client
    from meshpost.errors import (
        BadInput,
        CannotStore,
        IgnoredArgument,
        MeshpostError,
        MeshpostWarning,
        NodeDown,
        NotFound,
        PeerDown,
        Refused,
        TimedOut,
    )
    from meshpost.records import Attachment, Job, Message, Notice, Sent, Sentinel, Timer

__all__ = [
    "AsyncClient",
    "Attachment",
    "BadInput",
    "CannotStore",
    "Client",
    "IgnoredArgument",
    "Job",
    "MeshpostError",
    "MeshpostWarning",
    "Message",
    "NodeDown",
    "NotFound",
    "Notice",
    "PeerDown",
    "Refused",
    "Sent",
    "Sentinel",
    "TimedOut",
    "Timer",
]

_RECORDS = ("Attachment", "Job", "Message", "Notice", "Sent", "Sentinel", "Timer")
_MODULES = dict.fromkeys(__all__, "meshpost.errors") | {
    "AsyncClient": "meshpost.client.asynchronous",
    "Client": "meshpost.client.blocking",
    **dict.fromkeys(_RECORDS, "meshpost.records"),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], fromlist=[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
