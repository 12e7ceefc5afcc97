"""Builds an image from this installation's own files, so that a build needs no network."""

import io
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement

from meshpost.errors import MeshpostError
from meshpost.text import quoted
from scheduler.runners.docker.engine import Engine, pull_lines, refusal

_COLOUR = re.compile(r"\x1b\[\d+m")  # The builder paints what a step writes to stderr.


def build(base: str, tag: str, progress: Callable[[str], None]) -> str:
    """Returns the image's id. `progress` gets what the engine says, a line at a time."""
    what = f"build {quoted(tag)} on {quoted(base)}"
    with closing(Engine(os.environ.get("DOCKER_HOST", ""))) as engine:
        if not engine.has_image(base):
            for line in pull_lines(engine.pull(base)):
                progress(line)
        context = build_context()
        with engine.trying(what, "Check --tag: it is NAME or NAME:TAG, in lower case."):
            for report in engine.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs={"BASE": base},
                network_mode="none",
                rm=True,
                forcerm=True,
                decode=True,
            ):
                if "error" in report:
                    advice = "The base needs Python 3.11 or later as python3, and room on the disk."
                    raise refusal(what, report["error"], advice)
                for line in _COLOUR.sub("", report.get("stream", "")).splitlines():
                    if line.strip():
                        progress(line)
            return str(engine.api.inspect_image(tag)["Id"])


_PACKAGES = ("meshpost", "envelope", "mesh", "scheduler", "node")

# The libraries come first, so that their layer outlasts a change of meshpost itself.
_DOCKERFILE = """\
ARG BASE
FROM $BASE
USER root
RUN ["python3", "-c", "import sys; assert sys.version_info >= (3, 11), sys.version"]
COPY libraries /opt/meshpost
RUN ["python3", "-m", "compileall", "-qq", "-j0", "/opt/meshpost"]
COPY meshpost /opt/meshpost
COPY command /usr/local/bin/meshpost
RUN ["python3", "/opt/meshpost/_install.py"]
"""
_COMMAND = """\
#!/usr/bin/env python3
import sys

sys.path[0] = "/opt/meshpost"
from node.cli import main

main()
"""
# A .pth file comes last on the path, so the base's own libraries stay as they are.
_INSTALL = """\
import compileall, pathlib, site, subprocess

folder = pathlib.Path(site.getsitepackages()[0])
folder.mkdir(parents=True, exist_ok=True)
(folder / "meshpost.pth").write_text("/opt/meshpost\\n")
compileall.compile_dir("/opt/meshpost", quiet=2)
subprocess.run(["/usr/local/bin/meshpost", "--help"], check=True, stdout=subprocess.DEVNULL)
"""


def build_context() -> io.BytesIO:
    """A tar file for the engine's builder."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in sorted(installed_files().items()):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755 if name == "command" else 0o644
            archive.addfile(entry, io.BytesIO(content))
    context.seek(0)
    return context


def installed_files() -> dict[str, bytes]:
    own = metadata.distribution("meshpost")
    written = {
        "Dockerfile": _DOCKERFILE,
        "command": _COMMAND,
        "meshpost/_install.py": _INSTALL,
        f"meshpost/meshpost-{own.version}.dist-info/METADATA": own.read_text("METADATA") or "",
    }
    files = {name: text.encode() for name, text in written.items()}
    # By import, since an editable install lists none of these.
    for package in _PACKAGES:
        folder = Path(str(resources.files(package)))
        for path in folder.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                files[f"meshpost/{path.relative_to(folder.parent)}"] = path.read_bytes()
    for library in _libraries(own):
        if library.files is None:
            raise MeshpostError(
                f"{library.name} does not list its files. Install meshpost with pipx, uv or a venv."
            )
        for file in library.files:
            if not {"..", "__pycache__"} & set(file.parts):
                files[f"libraries/{file}"] = file.read_binary()
    return files


def _libraries(own: metadata.Distribution) -> list[metadata.Distribution]:
    found = list(_needed_by(own, "", set()))
    with suppress(MeshpostError):  # The extra for `model` agents, if all of it is installed.
        found = list(_needed_by(own, "llm", set()))
    return found


def _needed_by(
    user: metadata.Distribution, extra: str, seen: set[tuple[str, str]]
) -> Iterator[metadata.Distribution]:
    for needed in map(Requirement, user.requires or ()):
        if needed.marker is None or needed.marker.evaluate({"extra": extra}):
            try:
                library = metadata.distribution(needed.name)
            except metadata.PackageNotFoundError:
                raise MeshpostError(f"{needed.name} is missing. Install meshpost again.") from None
            for wanted in ("", *needed.extras):
                if (library.name, wanted) not in seen:
                    seen.add((library.name, wanted))
                    yield library
                    yield from _needed_by(library, wanted, seen)
