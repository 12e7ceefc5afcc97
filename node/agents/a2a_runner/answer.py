"""An outside agent's answer as a text, and files in a folder."""

import json
import mimetypes
import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import count
from pathlib import Path

from a2a import types
from google.protobuf.json_format import MessageToDict

from meshpost.text import printable, shortened
from meshpost.units import KIB, MIB, show_size
from node.agents.a2a_runner.errors import Fault, Outage

MAX_TEXT = 256 * KIB  # A longer one goes as a file, after its start.
EXCERPT = 4_000  # Characters.
MAX_FILES, MAX_BYTES = 1_000, 256 * MIB
MAX_STEM, MAX_SUFFIX = 50, 10  # Characters, of up to four bytes each.
MAX_REMARKS, MAX_LINK = 20, 2_000
NOTHING = "[meshpost: The outside agent answered with no text.]"
_NOT_IN_A_NAME = "<>:|?*$;&`'\""

Fetch = Callable[[str], Awaitable[bytes | None]]


def safe_name(given: str, taken: set[str]) -> str:
    """One that is in no folder, hidden by no dot, and no option. It is added to `taken`."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", given[-1_000:]))[-1]
    plain = "".join(c if c.isprintable() and c not in _NOT_IN_A_NAME else "_" for c in last)
    name = Path(plain.rstrip(". ").lstrip("-~. ") or "file")
    stem, suffix = name.stem[:MAX_STEM], name.suffix[:MAX_SUFFIX]
    choices = (f"{stem}-{n}{suffix}" if n > 1 else stem + suffix for n in count(1))
    free = next(each for each in choices if each.casefold() not in taken)
    taken.add(free.casefold())
    return free


def text_of(parts: Iterable[types.Part]) -> str:
    return " ".join(each.text for each in parts)


class Answer:
    def __init__(self, folder: Path, fetch: Fetch) -> None:
        self._folder, self._fetch = folder, fetch
        self._texts: list[str] = []
        self._names: set[str] = set()
        self._size = 0
        self.files: list[Path] = []
        self.remarks: list[str] = []  # Ours, about what is not as the outside agent gave it.

    async def add_all(self, result: types.Task | types.Message) -> None:
        if isinstance(result, types.Message):
            return await self._add(result.parts)
        for each in result.artifacts:
            await self._add(each.parts, each.name, gap="")
        last = result.status.message
        if not (result.artifacts or last.parts) and result.history:
            last = result.history[-1]
        if last.role != types.Role.ROLE_USER:
            await self._add(last.parts)
        return None

    async def _add(self, parts: Sequence[types.Part], title: str = "", gap: str = "\n") -> None:
        """`gap` goes between its texts. An artifact's are the chunks of one."""
        pieces = []
        for part in parts:
            kind = part.WhichOneof("content")
            if kind == "url":
                await self._add_link(part, title)
            elif kind == "raw":
                self._add_file(_name_of(part, title), part.raw)
            elif kind:
                text = part.text if kind == "text" else _as_json(part)
                if part.filename:
                    self._add_file(part.filename, text.encode())
                else:
                    pieces.append(text if kind == "text" else f"\n{text}\n")
        if (text := gap.join(pieces).strip("\n")) and text not in self._texts[-1:]:
            self._texts.append(text)

    def finish(self) -> str:
        """Its text, with our remarks after it."""
        text = "\n\n".join(self._texts)
        if len(whole := text.encode()) > MAX_TEXT:
            name = self._write("answer.md", whole).name
            text = shortened(text, EXCERPT)
            self.remarks.insert(0, f"That is only the start. The whole text is in {name}.")
        remarks = self.remarks[:MAX_REMARKS]
        if more := len(self.remarks) - len(remarks):
            remarks.append(f"And {more:,} more like that.")
        ours = "\n".join(f"[meshpost: {each}]" for each in remarks)
        return "\n\n".join(filter(str.strip, (text, ours))) or NOTHING

    async def _add_link(self, part: types.Part, title: str) -> None:
        name, link = _name_of(part, title), printable(shortened(part.url, MAX_LINK))
        if not self._has_room(name, 0):
            return
        try:
            content = await self._fetch(part.url)
        except Outage:
            raise
        except Fault as error:
            self.remarks.append(f"Its link {link!r} could not be fetched. {error}")
        else:
            if content is None:
                self.remarks.append(f"Its link {link!r} is to another origin, and was not fetched.")
            else:
                self._add_file(name, content)

    def _add_file(self, name: str, content: bytes) -> None:
        if self._has_room(name, len(content)):
            self._write(name, content)

    def _has_room(self, name: str, size: int) -> bool:
        if not (fits := len(self.files) < MAX_FILES and self._size + size <= MAX_BYTES):
            most = f"{MAX_FILES:,} files and {show_size(MAX_BYTES)}"
            self.remarks.append(f"{safe_name(name, set())} was left out: the limit is {most}.")
        return fits

    def _write(self, name: str, content: bytes) -> Path:
        self.files.append(path := self._folder / safe_name(name, self._names))
        path.write_bytes(content)
        self._size += len(content)
        return path


def _name_of(part: types.Part, title: str) -> str:
    if part.filename:
        return part.filename
    name = title or part.url.partition("?")[0].rpartition("/")[2] or "file"
    suffix = mimetypes.guess_extension(part.media_type.partition(";")[0].strip())
    return name if "." in name else name + (suffix or "")


def _as_json(part: types.Part) -> str:
    try:
        data = json.loads(json.dumps(MessageToDict(part.data)), parse_float=_number)
        return json.dumps(data, ensure_ascii=False, indent=2)
    except (ValueError, RecursionError):  # A number such as NaN, which JSON does not have.
        return str(part.data)


def _number(text: str) -> float:
    """The SDK has made a float of every number."""
    return int(text[:-2]) if text.endswith(".0") else float(text)
