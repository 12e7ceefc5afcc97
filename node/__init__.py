"""One machine: its store, mail, daemon, local API, agents' programs and command line.

It also offers each name of `meshpost` that it was released with, as the same object.
"""

import meshpost
from meshpost.hints import TYPE_CHECKING

if TYPE_CHECKING:
    from meshpost import (
        AsyncClient,
        BadInput,
        CannotStore,
        Client,
        MeshpostError,
        Message,
        NodeDown,
        NotFound,
        Notice,
        Refused,
        Sent,
        Sentinel,
        TimedOut,
        Timer,
    )

__all__ = [
    "AsyncClient",
    "BadInput",
    "CannotStore",
    "Client",
    "MeshpostError",
    "Message",
    "NodeDown",
    "NotFound",
    "Notice",
    "Refused",
    "Sent",
    "Sentinel",
    "TimedOut",
    "Timer",
]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(meshpost, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
