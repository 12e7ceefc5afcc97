"""`meshpost service`: install or remove the systemd or launchd service."""

import os
import shlex
from typing import TYPE_CHECKING

import click

from meshpost.errors import MeshpostError, Refused
from meshpost.home import Home
from node.cli.command import Group, Invocation, command
from node.cli.terminal.output import emit, note, say, warn, write

if TYPE_CHECKING:
    from node.admin.service import Service, Words

LINGER = "It stops when you log out. To keep it up from boot, run `loginctl enable-linger`."
LOCAL_NETWORK = (
    "On macOS 15 and later it needs your leave to reach peers on the local network. Allow it when "
    "asked, or in System Settings > Privacy & Security > Local Network. Until then, dialling them "
    "fails with 'No route to host'."
)

_user = click.option("--user", is_flag=True, help="A user's service, even for root.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, and do nothing.")

service = Group(
    "service",
    help="Keep the node running, with systemd or launchd.",
    epilog="meshpost service install",
)


@command("meshpost service install", "meshpost service install --dry-run", under=service)
@_user
@_dry_run
def install(cli: Invocation, user: bool, dry_run: bool) -> None:
    """Start the node now, at each boot or login, and after a crash.

    The service runs this meshpost on this home, with this shell's PATH. For root it is a system
    service. A node that is running is never interrupted.
    """
    from node.admin import launch
    from node.admin import service as services
    from node.admin.init import initialise
    from node.config.load import load_node

    home, unit = cli.home, _service(cli.home, user)
    if home.path.exists() and home.path.stat().st_uid != os.geteuid():
        raise Refused(f"{home.path} is another user's. Run this as that user, without sudo.")
    load_node(home.config)
    old, running = services.installed(unit), launch.status_of(home) is not None
    active = old is not None and not dry_run and services.is_active(unit)
    starting = unit.restart if active else [unit.start]
    commands = unit.enable + ([] if running else starting)
    steps = [LINGER] if unit.needs_linger else []
    steps += [LOCAL_NETWORK] if unit.needs_network_leave else []
    if running and not active and not (dry_run and old):
        handover = _line([["meshpost", "--home", str(home.path), "down"], unit.start])
        steps.insert(0, f"The node was running already. To hand it over now, run `{handover}`.")
    elif running and old != unit.content:
        steps.insert(0, f"To apply the change, run `{_line(unit.restart)}`.")
    if not dry_run:
        initialise(home)
        services.write(unit)
        try:
            for words in commands:
                services.run_manager(words)
        except MeshpostError as error:
            raise MeshpostError(
                f"Wrote {unit.file}, but {error} From a login session, try again; on a machine "
                "with no service manager, use `meshpost up -d`."
            ) from None
    elif not cli.json:
        write(unit.content.decode())
    sentence = f"Installed {unit.name}{'' if running else ', and started it'}: {unit.file}"
    _report(cli, unit, dry_run, "write", commands, sentence, steps)


@command("meshpost service uninstall", under=service)
@_user
@_dry_run
def uninstall(cli: Invocation, user: bool, dry_run: bool) -> None:
    """Stop this home's service, and remove it. The home and its mail stay."""
    from node.admin import service as services

    def try_to(words: list[str]) -> None:
        try:
            services.run_manager(words)
        except MeshpostError as error:  # The file must go even where no manager answers.
            warn(f"{error} If the node is still up, `meshpost down` stops it.")

    unit = _service(cli.home, user)
    if services.installed(unit) is None:
        _report(cli, unit, dry_run, None, [], f"There is no service at {unit.file}.", [])
        return
    if not dry_run:
        try_to(unit.disable)
        unit.file.unlink()
        for words in unit.forget:
            try_to(words)
    sentence = f"Removed {unit.name}. The home and its mail stay."
    _report(cli, unit, dry_run, "remove", [unit.disable, *unit.forget], sentence, [])


def _service(home: Home, user: bool) -> "Service":
    from node.admin.service import service_for

    if os.environ.get("MESHPOST_TOKEN"):
        raise Refused("An activation cannot change the node's service. Ask `user`.")
    return service_for(home, system=os.geteuid() == 0 and not user)


def _line(commands: "list[Words]") -> str:
    return " && ".join(map(shlex.join, commands))


def _report(
    cli: Invocation,
    unit: "Service",
    dry_run: bool,
    action: str | None,
    commands: "list[Words]",
    sentence: str,
    steps: list[str],
) -> None:
    if cli.json:
        content = unit.content.decode() if action == "write" else None
        file = {"name": unit.name, "file": str(unit.file), "action": action, "content": content}
        emit(file | {"dryRun": dry_run, "commands": commands, "next": steps})
        return
    if dry_run and action:
        note(f"Nothing was changed. This would {action} {unit.file} and run `{_line(commands)}`.")
    else:
        say(sentence)
    for step in steps:
        note(step)
