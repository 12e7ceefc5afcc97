"""Writing a DONE file, as `meshpost done` does. The command imports this, so keep it light."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from meshpost.errors import BadInput, MeshpostError
from meshpost.hints import Any

DONE, DRAFT, REPORT, OUT = "DONE", "DONE.tmp", "report.md", "out"
MAX_FIELD = 8_000  # Characters of a DONE's notes or commit. More belongs in the report.


def check_fields(fields: Mapping[str, str | None]) -> None:
    if any(len(value or "") > MAX_FIELD for value in fields.values()):
        raise BadInput(f"Notes have at most {MAX_FIELD:,} characters. Put the rest in the report.")


def write_done(
    folder: str,
    open_folder: Callable[[], int],
    fields: Mapping[str, Any],
    report: str | None,
    as_draft: bool = False,
) -> None:
    """The rename comes last, and is on disk when this returns.

    `open_folder` gives a descriptor, so that the node can refuse to follow a container's links.
    """
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        here = open_folder()
        try:
            if report is not None:
                _write(here, REPORT, report)
            _write(here, DRAFT, json.dumps(given) + "\n")
            if not as_draft:
                os.rename(DRAFT, DONE, src_dir_fd=here, dst_dir_fd=here)
            os.fsync(here)
        finally:
            os.close(here)
    except OSError as error:
        raise MeshpostError(
            f"Cannot write {DONE} in {folder}: {error.strerror}. Check that folder."
        ) from None


def _write(folder: int, name: str, text: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)  # It could be a link, and must not be written through.
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with os.fdopen(os.open(name, flags, 0o666, dir_fd=folder), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
