"""Docker images for tests, made with no registry. Each is built once, then found by its tag."""

import fcntl
import hashlib
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest

from node.admin.image import installed_files
from tests.programs import missing, need

BASE = "meshpost-test-base:bookworm"
WITH_CLIENT = "meshpost-test"
# For a module whose first test may have to build the images, or to wait while another does.
MAY_BUILD = pytest.mark.timeout(900)
SAME_PYTHON = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11),
    reason="it runs this Python's compiled libraries in the base image, which has Python 3.11",
)


def engine():
    """A client of the engine, to be closed. Without one a user's run skips, and CI fails."""
    try:
        return docker.from_env(timeout=600)
    except docker.errors.DockerException as error:
        missing(f"no Docker engine answers ({error})")


def base_image():
    """Debian with Python, and no meshpost."""
    with _turn_to_build() as client:
        if not client.images.list(BASE):
            with tempfile.TemporaryDirectory() as folder:
                root, archive = Path(folder, "root"), Path(folder, "root.tar")
                wanted = ("--variant=minbase", "--include=python3,python3-venv,ca-certificates")
                _run(need("debootstrap"), *wanted, "bookworm", root)
                unused = ("./var/cache/apt", "./var/lib/apt/lists", "./usr/share/doc", "./dev/*")
                _run(
                    "tar",
                    *(f"--exclude={each}" for each in unused),
                    "-cC",
                    root,
                    "-f",
                    archive,
                    ".",
                )
                client.api.import_image_from_file(str(archive), *BASE.split(":"))
    return BASE


def meshpost_image():
    """What `meshpost image build` makes of the base and of the code as it is now."""
    base, digest = base_image(), hashlib.sha256()
    for name, content in sorted(installed_files().items()):
        digest.update(name.encode() + content)
    tag = f"{WITH_CLIENT}:{digest.hexdigest()[:12]}"
    with _turn_to_build() as client:
        if not client.images.list(tag):
            _run(sys.executable, "-P", "-m", "node", "image", "build", "--base", base, "--tag", tag)
    return tag


@contextmanager
def _turn_to_build():
    lock = Path(tempfile.gettempdir(), "meshpost-test-images.lock")
    with closing(engine()) as client, lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield client


def _run(*words):
    done = subprocess.run(words, capture_output=True, text=True, cwd=tempfile.gettempdir())
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
