"""How a session's folder and branch become an agent's name. No I/O."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count

from envelope.address import RESERVED

MAX_PART = 28  # Two of them, a dash and a number stay within the length of a name.


def candidates(folder: str, branch: str | None, client: str) -> Iterator[str]:
    """Without end, the best first."""
    yield (stem := _stem(folder, branch or "", client))
    yield from (f"{stem}-{number}" for number in count(2))


def _stem(folder: str, branch: str, client: str) -> str:
    first, second = _plain(folder.rstrip("/").rpartition("/")[2]), _plain(branch)
    if f"-{second}-" in f"-{first}-":  # A worktree is often named after its branch.
        second = ""
    elif f"-{first}-" in f"-{second}-":
        first = ""
    stem = "-".join(part[:MAX_PART].rstrip("-") for part in (first, second) if part)
    return f"{client}-{stem}".rstrip("-") if stem in ("", *RESERVED) else stem


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(each for each in letters if not unicodedata.combining(each))
    return "-".join(re.findall(r"[a-z0-9_]+", unaccented.lower()))
