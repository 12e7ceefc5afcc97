"""One run of a hook. Whatever goes wrong, its client sees exit 0 and no output."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from node.agents.hooks import checkout, own_name, shortcut
from node.agents.hooks.dialects import AUTO, DIALECTS, TOOL, Json, as_text, refusal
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
        if word in ("--as", "--home", "--role"):
            options["agent" if word == "--as" else word[2:]] = next(words, "")
        elif word == "--within":
            options["within"] = (*options.get("within", ()), next(words, ""))
        elif word in ("--tmux", "--wait", "--auto"):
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
    auto: bool = False,
    role: str | None = None,
    within: tuple[str, ...] = (),
) -> NoReturn:
    signal.signal(signal.SIGALRM, lambda *_: _exit(0, "No answer in time."))
    signal.alarm(TIMEOUT)
    try:
        event = json.loads(sys.stdin.buffer.read(MAX_EVENT).decode("utf-8-sig", "replace"))
        agent = agent or os.environ.get("MESHPOST_AGENT") or None
        if not (agent or auto or token()):
            _exit(0, "Say whose hook this is, with --as AGENT or --auto.")
        if auto and token():
            _exit(0, "An activation is an agent already.")
        if not checkout.is_within(own_name.folder(client, event), within):
            _exit(0, "This session is in none of the repositories that are connected.")
        if not token() and belongs_to_another(client, event, AUTO if auto else agent or ""):
            _exit(0, "Settings nearer to this session's folder connect it as another agent.")
        if wait:
            from node.agents.hooks.waiting import wait_for_doorbell

            _exit(wait_for_doorbell(event, agent or AUTO, home))
        if refused := refusal(event):
            print(json.dumps(refused), flush=True)
        opened = own_name.ask(client, event, home, role, agent) if auto else {"agent": agent}
        mark = None if token() else as_text(shortcut.mark(AUTO if auto else agent or ""))
        _answer(client, event, opened, home, tmux, mark)
    except (Exception, KeyboardInterrupt) as error:
        _exit(0, f"{type(error).__name__}: {error}")
    _exit(0)


def _answer(
    client: str, event: Any, opened: Json, home: str | None, tmux: bool, mark: str | None
) -> None:
    """`opened` has the agent, and with `--auto` what the session is to be told of it."""
    agent, question = opened.get("agent"), DIALECTS[client].question(event)
    if question is None or not (agent or token()):
        _show(client, event, opened, None)
        return
    if question["moment"] != TOOL and (tmux or client == "codex"):
        from scheduler.attached import WAKE_ENV  # A hook after a tool call starts without it.

        names = WAKE_ENV + _TMUX_ENV if tmux else WAKE_ENV
        env = {
            name: value for name in names if (value := as_text(os.environ.get(name))) is not None
        }
        question |= {"parent": os.getppid(), "env": env}
    node = NodeSocket(agent, home)
    handover = node.call("hook", client=client, mark=mark, **question)
    _show(client, event, opened, text := handover.pop("text"))
    if text:
        node.call(
            "hook.written", moment=question["moment"], session=question["session"], **handover
        )


def _show(client: str, event: Any, opened: Json, mail: str | None) -> None:
    if text := "\n\n".join(filter(None, (opened.get("text"), mail))):
        signal.alarm(TIMEOUT)
        answer = DIALECTS[client].answer(event["hook_event_name"], text)
        if notice := opened.get("notice"):
            answer["systemMessage"] = notice
        print(json.dumps(answer), file=_out(), flush=True)


def _out() -> Any:
    if sys.stdout is None:  # `print` would do nothing, and the mail would count as read.
        raise OSError("stdout is closed")
    return sys.stdout


def _exit(code: int, why: str | None = None) -> NoReturn:
    try:
        if why and os.environ.get("MESHPOST_HOOK_DEBUG"):
            print(f"meshpost: {why!a}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)  # Nothing is left to flush, and a tidy exit takes milliseconds.
