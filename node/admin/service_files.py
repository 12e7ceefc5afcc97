"""The text of a systemd unit, and of a launchd job, that keeps one node running."""

import os
import plistlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.home import Home

RESTART_PAUSE = 5  # Seconds.
STOP_TIMEOUT = 60

# launchd restarts after every failure or after none, so a bad configuration has to look like
# success. The shell stays as the node's parent, and passes the signal to stop on.
_SPARE_BAD_SETTINGS = (
    "\"$@\" & trap 'kill $!; wait $!; exit 0' TERM; wait $!; "
    f"code=$?; [ $code = {BadInput.exit_code} ] && exit 0; exit $code"
)


class ServiceSpec(NamedTuple):
    meshpost: Sequence[str]
    home: Home
    environment: Mapping[str, str]
    mark: str  # In the file, it shows that the file is ours, and for this home.

    @property
    def command(self) -> list[str]:
        return [*self.meshpost, "--home", str(self.home.path), "up"]


def systemd_unit(spec: ServiceSpec, system: bool) -> bytes:
    words = spec.command
    if not re.fullmatch(r"[\w/.+@-]+", words[0], re.ASCII):
        # systemd refuses some characters in a program's path, and none in an argument.
        words = ["/bin/sh", "-c", 'exec "$@"', "sh", *words]
    network = ["Wants=network-online.target", "After=network-online.target"]
    lines = [
        f"# {spec.mark}",
        "# Installing again rewrites this file. Put your own settings in `systemctl edit`.",
        "[Unit]",
        "Description=meshpost node",
        *(network if system else []),
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        "Type=exec",
        *(["User=root"] if system else []),  # Without it, agents would have no HOME.
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in words),
        *(f"Environment={_quoted(f'{k}={v}')}" for k, v in spec.environment.items()),
        "Restart=on-failure",
        f"RestartSec={RESTART_PAUSE}",
        f"RestartPreventExitStatus={BadInput.exit_code}",
        "# Shims outlive the node. At a stop it ends its agents itself; at a restart, nothing.",
        "KillMode=process",
        "RestartKillSignal=SIGUSR1",
        "OOMPolicy=continue",
        f"TimeoutStopSec={STOP_TIMEOUT}",
        "",
        "[Install]",
        f"WantedBy={'multi-user' if system else 'default'}.target",
    ]
    return "\n".join([*lines, ""]).encode()


def launchd_plist(spec: ServiceSpec, label: str) -> bytes:
    if any(re.search(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", word) for word in spec.command):
        raise BadInput(
            "A launchd job cannot name a path with a control character, or one that is not UTF-8. "
            "Rename the home's folder, or meshpost's."
        )
    # --spawned logs to node.log alone: launchd would never rotate a second copy.
    arguments = ["/bin/sh", "-c", _SPARE_BAD_SETTINGS, "meshpost", *spec.command, "--spawned"]
    return plistlib.dumps(
        {
            "Label": label,
            "Comment": spec.mark,
            "ProgramArguments": arguments,
            "EnvironmentVariables": dict(spec.environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_PAUSE,
            "ExitTimeOut": STOP_TIMEOUT,
            "StandardErrorPath": str(spec.home.log),
        }
    )


def _quoted(word: str) -> str:
    """One word of a unit file, in ASCII whatever bytes it has."""
    spelt = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\' else f"\\x{byte:02x}"
        for byte in os.fsencode(word.replace("%", "%%"))
    )
    return f'"{"".join(spelt)}"'
