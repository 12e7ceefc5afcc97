"""Where a node listens or can be dialled: `HOST:PORT`."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted

_ENDPOINT = re.compile(
    r"(?:\[([0-9a-f:.]{2,45})\]|((?:[a-z0-9_-]{1,63}\.){0,8}[a-z0-9_-]{1,63}\.?)):([0-9]{1,5})"
)
_MAX_LENGTH = 260


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, typed: str) -> "Endpoint":
        match = _ENDPOINT.fullmatch(typed.strip().lower())
        if match and int(match[3]) <= 65535 and len(match[0]) <= _MAX_LENGTH:
            with suppress(ValueError):
                host = str(IPv6Address(match[1])) if match[1] else match[2]
                if not host.strip("0123456789."):
                    IPv4Address(host)  # The resolver would read 10.0.1 as 10.0.0.1.
                return cls(host, int(match[3]))
        raise BadInput(
            f"{quoted(typed)} is not HOST:PORT. Write it like 0.0.0.0:7411, "
            "beta.example:7411 or [::1]:7411."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
