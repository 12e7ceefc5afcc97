"""A client's settings file, in JSON or TOML, read and written back as its owner keeps it."""

import json
import os
import re
import stat
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from meshpost.errors import BadInput, MeshpostError
from meshpost.text import quoted
from meshpost.units import MIB, show_size
from node.agents.connect.splicing import splice, without_comments

MAX_SIZE = 128 * MIB  # Claude Code keeps the history of every project in one.


class SettingsFile:
    """Edit `data`. `content` is then what the file should hold."""

    def __init__(self, path: Path, has_comments: bool = False) -> None:
        self._has_comments = has_comments  # Its client takes them in JSON.
        self.path, self.is_toml = path, path.suffix == ".toml"
        self.target = Path(os.path.realpath(path))
        try:
            self.original = self._read()
            self.text = (self.original or b"").decode("utf-8-sig")
            self.data: Any = self._parse(self.text)
            self._as_read = _plain(self._parse(self.text))
        except OSError as error:
            raise self.unusable(f"cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise self.unusable("is not UTF-8 text") from None
        except (ValueError, TOMLKitError, RecursionError) as error:
            kind = "TOML" if self.is_toml else "JSON"
            raise self.unusable(f"is not valid {kind}: {str(error).rstrip('.')}") from None
        if not isinstance(self.data, dict):
            raise self.unusable("does not hold a JSON object")

    def unusable(self, problem: str) -> BadInput:
        return BadInput(f"{self.path} {problem}. No file was changed. Mend it, and try again.")

    @property
    def is_changed(self) -> bool:
        return bool(_plain(self.data) != self._as_read)

    @property
    def content(self) -> bytes | None:
        """None if the file is to go, since all that it held was ours."""
        text = self._dump()
        if text.strip() in ("", "{}") and not self.path.is_symlink():
            return None
        if self.text.count("\r\n") * 2 > self.text.count("\n"):
            text = re.sub(r"\r?\n", "\r\n", text)
        mark = BOM_UTF8 if (self.original or b"").startswith(BOM_UTF8) else b""
        return mark + text.encode(errors="backslashreplace")  # Half a pair, escaped as in JSON.

    def _read(self) -> bytes | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SIZE:
            raise self.unusable(f"is not a plain file of up to {show_size(MAX_SIZE)}")
        return self.path.read_bytes()

    def _parse(self, text: str) -> Any:
        if self.is_toml:
            return tomlkit.parse(text)
        plain = without_comments(text) if self._has_comments else text
        return json.loads(plain, object_pairs_hook=_without_repeats) if plain.strip() else {}

    def _dump(self) -> str:
        if self.is_toml:
            ending = self.text[len(self.text.rstrip("\r\n")) :] if self.text.strip() else "\n"
            text = tomlkit.dumps(self.data).rstrip("\r\n") + ending
        with suppress(ValueError, TOMLKitError):
            if not self.is_toml:  # It fails after a comment that never ends.
                text = splice(self.text, self.data)
            if _plain(self._parse(text)) == _plain(self.data):
                return text
        raise self.unusable("is laid out in a way that meshpost cannot edit safely")


def _plain(data: Any) -> Any:
    return data.unwrap() if isinstance(data, tomlkit.TOMLDocument) else data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:  # Writing it back would drop one of the two.
            raise ValueError(f"the key {quoted(key)} is there twice")
        found[key] = value
    return found


@contextmanager
def staged(files: Sequence[SettingsFile]) -> Iterator[None]:
    """Write each beside its file, run the block, and only then put them all in place."""
    with ExitStack() as cleanup:
        drafts = [_draft(each, cleanup) for each in files]
        yield
        for file, draft in zip(files, drafts, strict=True):
            if draft:
                draft.replace(file.target)
            else:
                file.target.unlink()


def _draft(file: SettingsFile, cleanup: ExitStack) -> Path | None:
    target, content = file.target, file.content
    try:
        if file.original is not None:
            target.open("ab").close()  # A rename would take no notice of a read-only file.
        for folder in reversed([each for each in target.parents if not each.exists()]):
            folder.mkdir()
            cleanup.callback(_remove_if_empty, folder)
        if content is None:
            return None
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f"{target.name}.meshpost-")
        cleanup.callback(Path(name).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as draft:
            if file.original is not None:
                status = target.stat()
                with suppress(PermissionError):
                    os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
            draft.write(content)
            draft.flush()
            os.fsync(descriptor)
    except OSError as error:
        raise MeshpostError(
            f"Cannot write {file.path}: {error.strerror}. No file was changed."
        ) from None
    return Path(name)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
