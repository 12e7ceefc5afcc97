"""What went wrong on the way through ssh, and what to do about it. No I/O."""

from mesh.link.ssh import NEEDS_KEY, last_words
from mesh.peers.ssh_routes import PAIR, SshRoute
from meshpost.records import Json

_SSH_FAILED, _NOT_FOUND = 255, 127  # Exit codes: ssh's own, and a shell's.
_CLONE = "in a clone of meshpost's repository"


def why_it_ended(route: SshRoute, code: int, stderr: str) -> str:
    """For a host whose meshpost did not answer."""
    host, said = route.host, last_words(stderr) or f"exit status {code}"
    if code == _SSH_FAILED:
        return (
            f"ssh to {host} failed ({said}). Get `ssh {host}` to work, and pair again. "
            "Give ssh's options in ~/.ssh/config, or as in --ssh 'ssh -p 2222'."
        )
    if code == _NOT_FOUND or "command not found" in said.lower():
        return (
            f"meshpost was not found on {host} ({said}). Install it there with `pipx install .` "
            f"or `uv tool install .` {_CLONE} (Python 3.11+). If it is installed, give its path "
            "with --remote."
        )
    if f"no command {PAIR!r}" in stderr:
        return (
            f"The meshpost on {host} is too old for `pair`. Upgrade it there with "
            f"`pipx install --force .` {_CLONE}, or pair by `meshpost invite` and `meshpost join`."
        )
    return (
        f"meshpost on {host} ended before it had paired ({said}). Check that "
        f"`{route.remote or 'meshpost'} --version` runs there through ssh, and pair again."
    )


def ssh_advice(peer: Json) -> str:
    """For a peer that is offline, and has a route through ssh."""
    host, error = peer["ssh"], peer["error"] or ""
    if NEEDS_KEY in error:
        return (
            f"Give ssh a key with `ssh-copy-id {host}`, or unlock yours with `ssh-add`. Then run "
            "`meshpost pair` again, which also tells the node of this shell's SSH_AUTH_SOCK."
        )
    return (
        f"The node keeps trying. Check that `ssh {host}` logs in without a question. "
        "`meshpost pair` again starts the node there, and takes a new --ssh or --remote."
    )
