"""Handing a node to systemd or launchd, and taking it back."""

import getpass
import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs

from meshpost.errors import MeshpostError, Refused
from meshpost.home import Home
from meshpost.text import flattened
from node.admin.service_files import STOP_TIMEOUT, ServiceSpec, launchd_plist, systemd_unit
from scheduler.runners.installation import this_meshpost

Words = list[str]
KEPT_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "LANG")


class Service(NamedTuple):
    """One home's service on this machine, whether or not it is installed."""

    name: str
    file: Path
    content: bytes
    mark: str
    enable: list[Words]  # For the next boot or login.
    start: Words
    restart: list[Words]
    is_active: Words
    disable: Words  # It also stops the node.
    forget: list[Words]  # Once the file has gone.
    needs_linger: bool = False
    needs_network_leave: bool = False  # Since macOS 15, a user's job must ask for the local one.


def service_for(home: Home, system: bool, platform: str = sys.platform) -> Service:
    """The usual home's is `meshpost`. Any other's has a suffix, so that several can run."""
    real = os.path.realpath(home.path)
    digest = hashlib.sha256(os.fsencode(real)).hexdigest()[:8]
    usual = real == os.path.realpath(platformdirs.user_data_dir("meshpost"))
    name = "meshpost" if usual else f"meshpost-{digest}"
    mark = f"Written by `meshpost service install` for home {digest}."
    spec = ServiceSpec(this_meshpost(), home, kept_environment(os.environ), mark)
    return (_launchd if platform == "darwin" else _systemd)(spec, name, system)


def kept_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """What agents need of the installing shell's environment. No secret is among it."""
    folders = environment.get("PATH", "").split(os.pathsep) + os.defpath.split(os.pathsep)
    usable = dict.fromkeys(each for each in folders if each.startswith("/") and each.isprintable())
    others = {name: environment.get(name, "") for name in KEPT_VARIABLES}
    return {"PATH": os.pathsep.join(usable)} | {
        name: value for name, value in others.items() if value and value.isprintable()
    }


def installed(service: Service) -> bytes | None:
    """What our file holds now. Another's file in its place is refused."""
    if not os.path.lexists(service.file):
        return None
    if not service.file.is_symlink() and service.mark.encode() in (
        old := service.file.read_bytes()
    ):
        return old
    raise Refused(
        f"{service.file} was not written by meshpost for this home, and was left as it is. "
        "Move it away, or manage that service yourself."
    )


def write(service: Service) -> None:
    service.file.parent.mkdir(parents=True, exist_ok=True)
    draft = service.file.with_name(f".{service.file.name}.new")
    draft.write_bytes(service.content)
    draft.chmod(0o644)  # launchd refuses one that others may write.
    draft.replace(service.file)


def run_manager(words: Words) -> None:
    """Run one of the service manager's commands."""
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=STOP_TIMEOUT + 10
        )
    except OSError as error:
        why = str(error.strerror)
    except subprocess.TimeoutExpired:
        why = "it did not end"
    else:
        if done.returncode == 0:
            return
        why = flattened(done.stderr.decode(errors="replace")) or f"exit {done.returncode}"
    raise MeshpostError(f"`{shlex.join(words)}` failed: {why.rstrip('.')}.")


def is_active(service: Service) -> bool:
    try:
        run_manager(service.is_active)
    except MeshpostError:
        return False
    return True


def _systemd(spec: ServiceSpec, name: str, system: bool) -> Service:
    unit, ctl = f"{name}.service", ["systemctl"] if system else ["systemctl", "--user"]
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
    return Service(
        unit,
        (Path("/etc/systemd/system") if system else own) / unit,
        systemd_unit(spec, system),
        spec.mark,
        enable=[[*ctl, "daemon-reload"], [*ctl, "enable", unit]],
        start=[*ctl, "start", unit],
        restart=[[*ctl, "restart", unit]],
        is_active=[*ctl, "is-active", "--quiet", unit],
        disable=[*ctl, "disable", "--now", unit],
        forget=[[*ctl, "daemon-reload"]],
        needs_linger=not (system or Path("/var/lib/systemd/linger", getpass.getuser()).exists()),
    )


def _launchd(spec: ServiceSpec, name: str, system: bool) -> Service:
    label, domain = f"local.{name}", "system" if system else f"gui/{os.getuid()}"
    folder = Path("/Library/LaunchDaemons") if system else Path.home() / "Library/LaunchAgents"
    file, target = folder / f"{label}.plist", f"{domain}/{label}"
    load, unload = ["launchctl", "bootstrap", domain, str(file)], ["launchctl", "bootout", target]
    return Service(
        label,
        file,
        launchd_plist(spec, label),
        spec.mark,
        enable=[["launchctl", "enable", target]],
        start=load,
        restart=[unload, load],
        is_active=["launchctl", "print", target],
        disable=unload,
        forget=[],
        needs_network_leave=not system,
    )
