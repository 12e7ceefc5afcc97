"""Where a node listens or can be dialled: `HOST:PORT`."""

import re
from typing import NamedTuple

from envelope.errors import BadInput, quoted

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
        if match is None or int(match[3]) > 65535 or len(match[0]) > _MAX_LENGTH:
            raise BadInput(
                f"{quoted(typed)} is not HOST:PORT. Write it like 0.0.0.0:7411, "
                "beta.example:7411 or [::1]:7411."
            )
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
