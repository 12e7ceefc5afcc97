"""One run of a hook. Whatever goes wrong, its client sees exit 0 and no output."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from node.agents.hooks.dialects import DIALECTS, TOOL, refusal
from node.agents.hooks.nearest import belongs_to_another
from node.agents.hooks.node_socket import NodeSocket, token

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # The same calls, without the time to build three enums.

TIMEOUT = 2  # Seconds: for the event and the node's answer, and again for handing it over.
MAX_EVENT = 64 * 1024 * 1024  # Bytes. It holds a tool's whole result.
_TMUX_ENV = ("TMUX", "TMUX_PANE")


def options_in(args: list[str]) -> dict[str, Any] | None:
    """The arguments of `run`, for a plain `hook` command line. Any other is left to click."""
    options: dict[str, Any] = {}
    plain, words = [], iter(args)
    for word in words:
        if word in ("--as", "--home"):
            options["agent" if word == "--as" else "home"] = next(words, "")
        elif word in ("--tmux", "--wait"):
            options[word[2:]] = True
        else:
            plain.append(word)
    if len(plain) == 2 and plain[0] == "hook" and plain[1] in DIALECTS and all(options.values()):
        return options | {"client": plain[1]}
    return None


def run(
    client: str,
    agent: str | None = None,
    home: str | None = None,
    tmux: bool = False,
    wait: bool = False,
) -> NoReturn:
    signal.signal(signal.SIGALRM, lambda *_: _exit(0, "No answer in time."))
    signal.alarm(TIMEOUT)
    try:
        event = json.loads(sys.stdin.buffer.read(MAX_EVENT).decode("utf-8-sig", "replace"))
        agent = agent or os.environ.get("MESHPOST_AGENT") or None
        if not (agent or token()):
            _exit(0, "Say whose hook this is, with --as AGENT.")
        if agent and not token() and belongs_to_another(client, event, agent):
            _exit(0, "Settings nearer to this session's folder connect it as another agent.")
        if wait:
            from node.agents.hooks.waiting import wait_for_doorbell

            _exit(wait_for_doorbell(event, agent, home))
        _answer(client, event, agent, home, tmux)
    except (Exception, KeyboardInterrupt) as error:
        _exit(0, f"{type(error).__name__}: {error}")
    _exit(0)


def _answer(client: str, event: Any, agent: str | None, home: str | None, tmux: bool) -> None:
    dialect = DIALECTS[client]
    if refused := refusal(event):
        print(json.dumps(refused), flush=True)
    if (question := dialect.question(event)) is None:
        return
    if question["moment"] != TOOL and (tmux or client == "codex"):
        from scheduler.attached import WAKE_ENV  # A hook after a tool call starts without it.

        names = WAKE_ENV + _TMUX_ENV if tmux else WAKE_ENV
        env = {name: value for name in names if _is_text(value := os.environ.get(name))}
        question |= {"parent": os.getppid(), "env": env}
    node = NodeSocket(agent, home)
    handover = node.call("hook", client=client, **question)
    if text := handover.pop("text"):
        signal.alarm(TIMEOUT)
        print(json.dumps(dialect.answer(event["hook_event_name"], text)), file=_out(), flush=True)
        node.call(
            "hook.written", moment=question["moment"], session=question["session"], **handover
        )


def _out() -> Any:
    if sys.stdout is None:  # `print` would do nothing, and the mail would count as read.
        raise OSError("stdout is closed")
    return sys.stdout


def _is_text(value: str | None) -> bool:
    return value is not None and value.isprintable()


def _exit(code: int, why: str | None = None) -> NoReturn:
    try:
        if why and os.environ.get("MESHPOST_HOOK_DEBUG"):
            print(f"meshpost: {why!a}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)  # Nothing is left to flush, and a tidy exit takes milliseconds.
