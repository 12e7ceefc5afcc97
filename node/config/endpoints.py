"""Where a node listens, and what it advertises. `init` uses this without loading pydantic."""

from collections.abc import Iterable

from envelope.card import MAX_ADDRESSES
from envelope.endpoint import Endpoint
from meshpost.errors import BadInput

DEFAULT_LISTEN = Endpoint("0.0.0.0", 7411)


def is_dialable(endpoint: Endpoint) -> bool:
    return endpoint.host not in ("0.0.0.0", "::") and endpoint.port != 0


def parse_listen(typed: str) -> str:
    """`HOST:PORT` or `none`, in its one spelling."""
    return "none" if typed.strip().lower() == "none" else str(Endpoint.parse(typed))


def parse_advertised(typed: Iterable[str]) -> list[str]:
    endpoints = dict.fromkeys(map(Endpoint.parse, typed))
    for each in endpoints:
        if not is_dialable(each):
            raise BadInput(
                f"No peer can dial {each}. Give this machine's name or IP, and its port."
            )
    if len(endpoints) > MAX_ADDRESSES:
        raise BadInput(f"That is too many addresses. Advertise at most {MAX_ADDRESSES}.")
    return list(map(str, endpoints))
