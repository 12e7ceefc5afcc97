"""The files that simulated users attach."""

import random
import shutil
from contextlib import contextmanager
from typing import NamedTuple

from tests.simulation.history import SECRET

SHARE = 0.3  # Of letters, that have files.
LARGE = 40_000  # Bytes: three chunks on a new route. No letter has more than two such files.


class File(NamedTuple):
    data: bytes
    executable: bool = False


def _file(name, size, executable=False):
    return File((SECRET.encode() + random.Random(name).randbytes(size))[:size], executable)


def drawn(chance, body):
    """By name; mostly none."""
    if chance.random() >= SHARE:
        return {}
    own, shared = _file(body, LARGE), _file("everyone's", LARGE)
    folder = {"tree/a b/ü": _file(body, 300), "tree/run": _file(body, 300, True)}
    folder |= {"tree/empty": File(b""), "tree/one": shared, "tree/same": shared}
    return chance.choice(
        [
            {"small": _file(body, 100)},
            {"empty": File(b"")},
            {"large": own},
            {"shared": shared},
            {"shared": shared, "large": own},
            folder,
        ]
    )


def write(folder, files):
    for name, (data, executable) in files.items():
        if (folder / name).exists():  # From an earlier turn, and it may be being copied.
            continue
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if executable else 0o644)


@contextmanager
def written(folder, files):
    """Yields the arguments that attach them. They are gone as soon as the sender has its id."""
    write(folder, files)
    named = sorted({name.partition("/")[0] for name in files})
    try:
        yield {"attach": named, "cwd": str(folder)} if files else {}
    finally:
        shutil.rmtree(folder, ignore_errors=True)
