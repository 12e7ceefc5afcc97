"""A backup's format: a zip file of a manifest, a home's three files and its blobs."""

import hashlib
import json
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from meshpost.errors import BadInput, MeshpostError
from meshpost.home import Home, sync
from meshpost.units import KIB, MIB, show_size
from node.files.blobs import Blobs

FORMAT = 2  # One with no blobs is written as format 1.
MANIFEST, KEY, CONFIG, DATABASE = "meshpost.json", "node.key", "node.yaml", "node.db"
_BLOB = re.compile(r"blobs/([0-9a-f]{64}(?:\.x)?)")
_LARGEST = {MANIFEST: 4 * KIB, KEY: KIB, CONFIG: 64 * MIB}  # The disk limits the rest.
_PLAIN = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# What zipfile raises for the various bytes that can be wrong. RuntimeError: "it is encrypted".
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Manifest(NamedTuple):
    node: str
    made_at: str


class Packer:
    def __init__(self, target: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(
            target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        )
        self._is_sound: dict[str, bool] = {}  # By the blobs that were written.

    def add_blob(self, path: Path) -> bool:
        """Whether the backup has it, whole. Once it is open, pruning cannot take it away.

        Damage shows only at its end, so such a blob is written too, and `unpack` leaves it out.
        """
        if path.name not in self._is_sound:
            try:
                source = path.open("rb")
            except OSError:
                return False
            member = zipfile.ZipInfo(f"blobs/{path.name}")  # Not compressed: most already are.
            member.external_attr = (stat.S_IFREG | 0o400) << 16
            member.file_size = os.fstat(source.fileno()).st_size
            with source, self._zip.open(member, "w") as target:
                pieces = _readable_pieces(source, member.file_size)
                self._is_sound[path.name] = _copy_blob(path.name, pieces, target)
        return self._is_sound[path.name]

    def finish(self, manifest: Manifest, files: Mapping[str, Path]) -> None:
        number = FORMAT if self._is_sound else 1
        about = {"format": number, "node": manifest.node, "madeAt": manifest.made_at}
        self._zip.writestr(MANIFEST, json.dumps(about))
        for name, path in files.items():
            self._zip.write(path, name)

    def close(self) -> None:
        self._zip.close()


def unpack(file: Path, staged: Home) -> Manifest:
    """Only the names above are ever written, as plain and private files."""
    arrived: dict[str, Path] = {}
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            manifest = _manifest(file, archive)
            _check(file, members, shutil.disk_usage(staged.path).free)
            for member in members:
                blob = _BLOB.fullmatch(member.filename)
                (path := staged.path / (blob[1] if blob else member.filename)).touch(0o600)
                with archive.open(member) as source, path.open("wb") as target:
                    if not blob:
                        shutil.copyfileobj(source, target, MIB)
                    elif _copy_blob(path.name, _pieces(source, member.file_size), target):
                        arrived[path.name] = path
    except _DAMAGE:
        raise damaged(file) from None
    if arrived:
        for path in arrived.values():
            sync(path)
        Blobs(staged.files).add(arrived)
    return manifest


def _pieces(source: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (piece := source.read(min(size, MIB))):
        size -= len(piece)
        yield piece


def _readable_pieces(source: IO[bytes], size: int) -> Iterator[bytes]:
    """A bad sector under one file must not cost the whole backup."""
    with suppress(OSError):
        yield from _pieces(source, size)


def _copy_blob(blob: str, pieces: Iterator[bytes], target: IO[bytes]) -> bool:
    """Whether it has the hash that its name gives."""
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
        target.write(piece)
    return hashed.hexdigest() == blob.removesuffix(".x")


def damaged(file: Path, why: str = "damaged, cut short or not a meshpost backup") -> BadInput:
    return BadInput(f"{file} is {why}. Nothing was changed. Copy it again, or use another backup.")


def newer(file: Path) -> BadInput:
    return BadInput(
        f"{file} is from a newer meshpost. Nothing was changed. Upgrade this one first."
    )


def _manifest(file: Path, archive: zipfile.ZipFile) -> Manifest:
    if MANIFEST not in archive.namelist():
        raise damaged(file, "not a meshpost backup")
    if not all(map(_is_readable, archive.infolist())):
        raise damaged(file)
    match about := json.loads(archive.read(MANIFEST)):
        case {"format": int(number)} if number > FORMAT:
            raise newer(file)
        case {"format": 1 | 2, "node": str(), "madeAt": str()}:
            return Manifest(about["node"], about["madeAt"])
    raise damaged(file)


def _is_readable(member: zipfile.ZipInfo) -> bool:
    fits = member.file_size <= _LARGEST.get(member.filename, member.file_size)
    return fits and member.compress_type in _PLAIN and member.header_offset >= 0


def _check(file: Path, members: list[zipfile.ZipInfo], room: int) -> None:
    names = [each.filename for each in members]
    others = {name for name in names if not _BLOB.fullmatch(name)}
    if others != {MANIFEST, KEY, CONFIG, DATABASE} or len(set(names)) < len(names):
        raise damaged(file, "not as meshpost wrote it: it has other files than a backup's")
    if (size := sum(each.file_size for each in members)) > room:
        raise MeshpostError(
            f"{file} unpacks to {show_size(size)}, and the home's disk has {show_size(room)} free. "
            "Nothing was changed. Free some space, or choose another --home."
        )
