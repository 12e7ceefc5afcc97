"""A backup's format: a zip file of a manifest and a home's three files, each with its checksum."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from meshpost.errors import BadInput, MeshpostError
from meshpost.units import KIB, MIB, show_size

FORMAT = 1
MANIFEST, KEY, CONFIG, DATABASE = "meshpost.json", "node.key", "node.yaml", "node.db"
_LARGEST = {MANIFEST: 4 * KIB, KEY: KIB, CONFIG: 64 * MIB}  # The disk limits the database.
_PLAIN = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# What zipfile raises for the various bytes that can be wrong. RuntimeError: "it is encrypted".
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Manifest(NamedTuple):
    node: str
    made_at: str


def pack(target: BinaryIO, manifest: Manifest, files: Mapping[str, Path]) -> None:
    about = {"format": FORMAT, "node": manifest.node, "madeAt": manifest.made_at}
    with zipfile.ZipFile(
        target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        archive.writestr(MANIFEST, json.dumps(about))
        for name, path in files.items():
            archive.write(path, name)


def unpack(file: Path, folder: Path) -> Manifest:
    """Only the names above are ever written, as plain and private files."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            manifest = _manifest(file, archive)
            _check(file, members, shutil.disk_usage(folder).free)
            for member in members:
                (path := folder / member.filename).touch(0o600)
                with archive.open(member) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target, MIB)
    except _DAMAGE:
        raise damaged(file) from None
    return manifest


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
        case {"format": 1, "node": str(), "madeAt": str()}:
            return Manifest(about["node"], about["madeAt"])
    raise damaged(file)


def _is_readable(member: zipfile.ZipInfo) -> bool:
    fits = member.file_size <= _LARGEST.get(member.filename, member.file_size)
    return fits and member.compress_type in _PLAIN and member.header_offset >= 0


def _check(file: Path, members: list[zipfile.ZipInfo], room: int) -> None:
    if sorted(each.filename for each in members) != sorted((MANIFEST, KEY, CONFIG, DATABASE)):
        raise damaged(file, "not as meshpost wrote it: it has other files than a backup's four")
    if (size := sum(each.file_size for each in members)) > room:
        raise MeshpostError(
            f"{file} unpacks to {show_size(size)}, and the home's disk has {show_size(room)} free. "
            "Nothing was changed. Free some space, or choose another --home."
        )
