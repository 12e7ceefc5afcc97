"""Naming files: those that the node is to attach, and the folder to save some in."""

import os
from collections.abc import Iterable

from meshpost.client import features
from meshpost.client.steps import Steps, result
from meshpost.errors import BadInput
from meshpost.protocol.features import FILES, REPO
from meshpost.records import Json, Message
from meshpost.text import quoted_path

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]


def attaching(attach: Paths | None) -> Steps[Json]:
    """The arguments for these paths. A node that is too old would send the text without them."""
    if attach is None:
        return {}
    is_one = isinstance(attach, str | bytes) or not isinstance(attach, Iterable)
    paths = [_text(each) for each in ([attach] if is_one else attach)]  # type: ignore[union-attr]
    if not paths:
        return {}
    yield from features.require([FILES], None)
    return {"attach": paths, "cwd": _cwd()}


def code(repo: AnyPath | None, ref: str | None) -> Steps[Json]:
    """The arguments for a task's repository. A node that is too old would leave it out."""
    if repo is None and ref is None:
        return {}
    yield from features.require([REPO], None)
    return {"repo": None if repo is None else _text(repo), "ref": ref, "cwd": _cwd()}


def _cwd() -> str | None:
    try:
        cwd = os.getcwd()  # noqa: PTH109
        cwd.encode()
    except (OSError, UnicodeError):  # Whole paths need none, and the node refuses the others.
        return None
    return cwd


def save(message_id: str, folder: AnyPath, force: bool) -> Steps[list[str]]:
    from pathlib import Path

    from meshpost.client import saving  # Imports hashlib, shutil and tempfile.

    if not (typed := os.fspath(folder)) or "\0" in typed:
        raise BadInput(f"{quoted_path(typed)} is not a folder. Name one, or leave it out.")
    place = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111
    message = Message((yield from result("files", id=message_id)))
    return (yield from saving.save(message.attachments, place, force))


def _text(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise BadInput(f"attach takes paths, not {type(path).__name__}. Write it to a file first.")
    text = os.fsdecode(path)
    try:
        text.encode()
    except UnicodeError:
        raise BadInput(
            f"The name {quoted_path(text)} is not valid UTF-8. Rename it, or attach an archive."
        ) from None
    return text
