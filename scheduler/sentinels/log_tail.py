"""Reads what is new in a log, wherever rotation has put it, and notes what it could not read.

A position in a log is known by the bytes before it, so it is found again in a renamed, copied or
compressed file, and after a restart. No file stays open between looks.
"""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any

from scheduler import plain_text
from scheduler.sentinels import lines, log_files
from scheduler.sentinels.log_files import (
    FINGERPRINT,
    MAX_ROTATED,
    LogFile,
    Position,
    unless_unreadable,
)
from scheduler.sentinels.paths import WatchedPath, version_of
from scheduler.sentinels.probe import MISSED, Followed
from scheduler.sentinels.text_encoding import SAMPLE, Encoding

MAX_SKIPPED = 64  # Chunks that are ruled out in one go, which cannot be cancelled.

Batches = Generator[list[str], None, None]


class LogTail:
    """In `memory`: `inode`, `place` and `stamp` (its size and time), of the log itself; `former`,
    positions by inode in the files that it was before; `old` and `since`, where and when the text
    from before arming ends.
    """

    def __init__(
        self,
        watched: WatchedPath,
        encoding: Encoding,
        memory: dict[str, Any],
        rules_out: Callable[[bytes], bool],
    ) -> None:
        self._rules_out = rules_out
        self._watched, self._encoding, self._memory = watched, encoding, memory
        self._read: dict[str, list[int]] = {}  # The stamp of each rotated file.
        self._listed: int | None = None  # The folder's time, when it was last listed.
        self._rotated: list[tuple[str, bool]] = []  # Each one's name, and whether it is packed.
        self.unfinished: dict[str, str] = {}  # By inode: a last line that has not ended.

    def begin(self, from_start: bool) -> tuple[Position, list[str], list[str]]:
        """Start there, or after the last whole line. Returns the end, a half line; warnings."""
        memory = self._memory
        memory.update(inode=None, place=Position(), former={}, old=[], since=0)
        with ExitStack() as stack:
            for each in log_files.open_rotated(self._watched, (), stack):
                memory["since"] = max(memory["since"], each.found.st_mtime_ns)
                with unless_unreadable():
                    if not each.is_packed:
                        memory["old"].append(Position.at(each.content, each.found.st_size))
            if (log := log_files.open_log(self._watched, stack)) is None:
                return Position(), [], []
            file, encoding = log.content, self._encoding_of(log)
            size = log.found.st_size - log.found.st_size % encoding.width
            start = file.seek(max(size - lines.CHUNK, 0))
            last = file.read(size - start)
            end, rest = Position.at(file, start + len(last)), last[encoding.finished(last) :]
            memory.update(inode=log.inode, stamp=_stamp(log.found))
            if not from_start:
                self.skip_to(Position.at(file, end.offset - len(rest), len(rest) == lines.CHUNK))
        guess = encoding.misfit(last, is_whole=False)
        warnings = [self._encoding.complaint(self._watched.shown, guess)] if guess else []
        return end, plain_text.split(encoding.decode(rest)), warnings

    def skip_to(self, position: Position) -> None:
        self._memory["place"] = position
        self._memory["old"].append(position)

    def lines_before(self, end: Position, most: int) -> list[str]:
        """Those in the last `most` bytes. Blocks, and changes nothing."""
        with ExitStack() as stack:
            if (log := log_files.open_log(self._watched, stack)) is None:
                return []
            encoding = self._encoding_of(log)
            start = log.content.seek(max(end.offset - most, 0))
            return lines.all_in(log.content.read(end.offset - start), start > 0, encoding)

    def version(self) -> list[Any]:
        """Of the log, and of the files that it was before, where its writer may go on."""
        former = self._memory["former"]
        with ExitStack() as stack:
            rotated = log_files.open_rotated(self._watched, former, stack) if former else []
        found = [self._watched.stat(), *(each.found for each in rotated if each.inode in former)]
        return list(map(version_of, found))

    def neighbours(self) -> Followed:
        """Where a line may come while the log itself stays as the last look found it."""
        if not self._memory["former"] and Position(*self._memory["place"]).offset:
            return Followed()
        folder = log_files.folder_of(self._watched)
        plain = [folder.child(name) for name, is_packed in self._rotated if not is_packed]
        # Not by events: each would unpack it again while it is being written.
        packed = [folder.child(name) for name, is_packed in self._rotated if is_packed]
        return Followed(tuple(reversed(plain)), (folder, *packed[-1:]))

    def batches(self) -> Batches:
        """Up to where each file ends now. Blocks. A batch is read once the next is asked for.

        Of a stretch that is ruled out, only the last two lines are given.
        """
        memory, place = self._memory, Position(*self._memory["place"])
        with ExitStack() as stack:
            log = log_files.open_log(self._watched, stack)
            # By its size too: it may have been emptied and written again since it was opened.
            goes_on = bool(log and log.found.st_size >= place.offset and place.is_in(log.content))
            is_in_place = goes_on and bool(log and log.inode == memory["inode"])
            rotated = []
            # Its writer may go on in a renamed log, and an empty log shows no sign of truncation.
            folder = self._folder_time(log)
            if memory["former"] or not (is_in_place and place.offset) or folder != self._listed:
                followed = {memory["inode"], *memory["former"]}
                rotated = log_files.open_rotated(self._watched, followed, stack)
                rotated = [each for each in rotated if not log or each.inode != log.inode]
            self._follow(log, rotated, goes_on, is_in_place)
            self._listed, self._rotated = folder, [(each.name, each.is_packed) for each in rotated]
            present = {each.inode for each in (log, *rotated) if each}
            self.unfinished = {key: text for key, text in self.unfinished.items() if key in present}
            for each in rotated:
                with unless_unreadable():
                    yield from self._catch_up(each)
            if log:
                for batch, after in self._from(log, Position(*memory["place"])):
                    yield batch
                    memory["place"] = after

    def has_only_new_time(self, found: os.stat_result | None) -> bool:
        """Then it was touched, or written again with the same text, or a write is under way."""
        if not found or str(found.st_ino) != self._memory["inode"] or not found.st_size:
            return False
        size, time = self._memory.get("stamp") or _stamp(found)
        return bool(found.st_size == size and found.st_mtime_ns != time)

    def take_new_time(self, found: os.stat_result, is_rewritten: bool) -> None:
        self._memory["stamp"] = _stamp(found)
        if is_rewritten:
            self._memory["place"] = Position()
        else:
            self._miss_same_text()

    def _folder_time(self, log: LogFile | None) -> int | None:
        """Asked only once the log has changed, so that a quiet one costs no listing."""
        if log is None or _stamp(log.found) == self._memory.get("stamp"):
            return self._listed
        found = log_files.folder_of(self._watched).stat()
        return found.st_mtime_ns if found else None

    def _follow(
        self, log: LogFile | None, rotated: list[LogFile], goes_on: bool, is_in_place: bool
    ) -> None:
        """Note what has become of the log since the last look."""
        memory, place = self._memory, Position(*self._memory["place"])
        own, seen_at = memory["inode"], max(memory.get("stamp", (0, 0))[1], memory["since"])
        # Rotation removes the oldest first, so while an earlier file is kept no later one is lost.
        later = [each for each in rotated if each.found.st_mtime_ns > seen_at]
        all_are_later = len(later) == len(rotated)
        is_saved_again = goes_on and place.offset and not _has(rotated, own)
        if is_in_place or is_saved_again or not own:
            # Lines that repeat, and an inode that is used again, can hide several rotations.
            if all_are_later and len(later) > 1 and (own or len(later) == MAX_ROTATED):
                self._miss_rotated()
            elif is_saved_again and not is_in_place:
                self._miss_same_text()
        else:
            holders = [each for each in rotated if _holds(each, place)]
            was_copied = not log or log.inode == own or any(each.is_packed for each in holders)
            is_found = _has(holders, own) or (holders and was_copied)
            if not is_found or (len(holders) > 1 and all_are_later):
                self._miss_rotated()
            self._note(own, place)
            memory.update(place=Position(), stamp=[0, 0])
        if log and not self.has_only_new_time(log.found):
            memory["stamp"] = _stamp(log.found)
        memory["inode"] = log and log.inode

    def _catch_up(self, file: LogFile) -> Batches:
        memory, inode = self._memory, file.inode
        is_old = file.found.st_mtime_ns <= memory["since"] and inode not in memory["former"]
        if is_old or self._read.get(inode) == _stamp(file.found):
            return
        read_up_to = (*memory["former"].values(), *memory["old"], memory["place"])
        known = sorted(Position(*each) for each in read_up_to)
        shared = [position for position in known if position.is_in(file.content)]
        own = memory["former"].get(inode)  # An inode may have been used again.
        if log_files.has_rotated_name(self._watched, file.name) or (
            own and Position(*own) in shared
        ):
            for batch, after in self._from(file, max(shared, default=Position())):
                yield batch
                self._note(inode, after)
        self._read[inode] = _stamp(file.found)
        if len(self._read) > 2 * MAX_ROTATED:
            del self._read[next(iter(self._read))]

    def _from(self, log: LogFile, position: Position) -> Iterator[tuple[list[str], Position]]:
        file, encoding, chunk = log.content, self._encoding_of(log), b""
        # Going back in a compressed file would unpack it again, so this only reads forwards.
        start = file.seek(max(position.offset - FINGERPRINT, 0))
        before = file.read(position.offset - start)
        self.unfinished.pop(log.inode, None)
        offset, cut, skipped, count = position.offset, position.cut, b"", 0
        while True:
            left = lines.CHUNK if log.is_packed else log.found.st_size - offset
            chunk += file.read(max(min(left, lines.CHUNK) - len(chunk), 0))
            size = 0 if cut or len(chunk) < lines.CHUNK else encoding.finished(chunk)
            if size and count < MAX_SKIPPED and self._can_skip(chunk[:size], encoding):
                skipped, count = chunk[:size], count + 1
                before, chunk, offset = _end_of(before, skipped), chunk[size:], offset + size
                continue
            if skipped:
                last, skipped, count = plain_text.split(encoding.decode(skipped))[-2:], b"", 0
                yield last, Position.after(before, offset, cut)
                continue
            taken = lines.take(chunk, cut, encoding)
            is_whole = bool(taken.size) and not (cut or taken.cut)
            if (guess := encoding.misfit(chunk[: taken.size or None], is_whole)) is not None:
                self._miss_encoding(guess)
            if not taken.size:
                if half := lines.unfinished(chunk, cut, encoding):
                    self.unfinished[log.inode] = half
                return
            before, chunk = _end_of(before, chunk[: taken.size]), chunk[taken.size :]
            offset, cut = offset + taken.size, taken.cut
            yield taken.lines, Position.after(before, offset, cut)

    def _can_skip(self, piece: bytes, encoding: Encoding) -> bool:
        if (guess := encoding.misfit(piece)) is not None:
            self._miss_encoding(guess)
        is_utf8 = guess is None and encoding.name == "utf-8"
        return self._rules_out(piece if is_utf8 else encoding.decode(piece).encode())

    def _encoding_of(self, log: LogFile) -> Encoding:
        if self._encoding.width == 1:
            return self._encoding
        log.content.seek(0)
        return self._encoding.of_file(log.content.read(SAMPLE))

    def _note(self, inode: str, position: Position) -> None:
        former = self._memory["former"]
        former.pop(inode, None)
        former[inode] = position
        if len(former) > 2 * MAX_ROTATED:
            del former[next(iter(former))]

    def _miss_rotated(self) -> None:
        self._memory.setdefault(MISSED, {})["rotated"] = (
            f"Some text may have been missed: {self._watched.shown} was rotated, emptied or "
            "removed, and what it last held was gone before it could be read. Append to the log, "
            "or keep more rotated files."
        )

    def _miss_same_text(self) -> None:
        self._memory.setdefault(MISSED, {})["same"] = (
            f"{self._watched.shown} was touched, or replaced by a file that starts with the same "
            "text. That text was taken as old, so a line that was written again was missed."
        )

    def _miss_encoding(self, guess: str) -> None:
        missed = self._memory.setdefault(MISSED, {})
        if guess or "encoding" not in missed:
            missed["encoding"] = self._encoding.complaint(self._watched.shown, guess)


def _end_of(before: bytes, piece: bytes) -> bytes:
    return (before + piece[-FINGERPRINT:])[-FINGERPRINT:]


def _stamp(found: os.stat_result) -> list[int]:
    return [found.st_size, found.st_mtime_ns]


def _holds(file: LogFile, place: Position) -> bool:
    with unless_unreadable():
        return place.is_in(file.content)
    return False


def _has(files: list[LogFile], inode: str | None) -> bool:
    return any(each.inode == inode for each in files)
