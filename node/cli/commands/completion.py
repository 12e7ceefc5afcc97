"""`meshpost completion`: commands and options from click, and names from the running node.

The scripts hand over the line as typed. Click's own pass bash's words, which break at @ and :.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

from meshpost import Client
from meshpost.errors import MeshpostError
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, say, short, write

TIMEOUT = 2.0  # Seconds. With a node that is slower, Tab offers nothing.
MAX_OFFERED = 2_000
MAX_HELD = 200  # Each comes with its body.

SCRIPTS = {
    "bash": """\
_meshpost() {
    local each
    COMPREPLY=()
    while IFS= read -r each; do COMPREPLY+=("$each"); done < <(
        meshpost completion bash --line="${COMP_LINE:0:COMP_POINT}" --word="$2" 2>/dev/null
    )
}
complete -o default -F _meshpost meshpost
""",
    "zsh": """\
_meshpost() {
    local line="${words[1,CURRENT-1]} $PREFIX"
    local -a offered=(${(f)"$(meshpost completion zsh --line="$line" 2>/dev/null)"})
    compadd -a offered || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _meshpost meshpost
""",
    "fish": """\
function __meshpost_complete
    set -l line (commandline -cp | string collect)
    set -l offered (meshpost completion fish --line="$line" 2>/dev/null)
    string join \\n -- $offered
    set -q offered[1]; or __fish_complete_path (commandline -ct)
end
complete --command meshpost --no-files --arguments '(__meshpost_complete)'
""",
}

Source = Callable[[Client], Iterable[str]]


@command(
    "meshpost completion bash",
    "meshpost completion zsh",
    "meshpost completion fish",
)
@click.argument("shell", type=click.Choice(list(SCRIPTS), case_sensitive=False))
@click.option("--line", hidden=True)
@click.option("--word", hidden=True)
def completion(cli: Invocation, shell: str, line: str | None, word: str | None) -> None:
    """Print the script that makes Tab complete commands, addresses and ids.

    \b
    In ~/.bashrc:   eval "$(meshpost completion bash)"
    In ~/.zshrc:    eval "$(meshpost completion zsh)"
    In config.fish: meshpost completion fish | source
    """
    if line is not None:
        root = click.get_current_context().find_root().command
        assert isinstance(root, click.Group)
        for each in suggest(root, line, word):
            say(each)
    elif cli.json:
        emit({"shell": shell, "script": SCRIPTS[shell]})
    else:
        write(SCRIPTS[shell])


def _addresses(node: Client) -> Iterable[str]:
    yield "user"
    for agent in islice(node.pages("agents"), MAX_OFFERED):
        yield agent["address"].partition("@")[0] if agent["runner"] else agent["address"]
        if agent["role"]:
            yield f"any:{agent['role']}"
    yield from (f"user@{name}" for name in _peers(node))


def _agents(node: Client) -> Iterable[str]:
    listed = islice(node.pages("agents"), MAX_OFFERED)
    return (agent["address"].partition("@")[0] for agent in listed if agent["runner"])


def _peers(node: Client) -> Iterable[str]:
    return (peer["name"] for peer in node.peers())


def _projects(node: Client) -> Iterable[str]:
    return (project["name"] for project in node.call("project.list"))


def _ids(operation: str, node: Client) -> Iterable[str]:
    return (short(item["id"]) for item in islice(node.pages(operation), MAX_HELD))


def _jobs(node: Client) -> Iterable[str]:
    """The open ones are offered, however many have ended before them."""
    ended = (short(job["id"]) for job in islice(node.pages("jobs", all=True), MAX_OFFERED))
    return chain(_ids("jobs", node), ended)


# By a command and its parameter, or else by the parameter alone.
_SOURCES: dict[str, Source] = {
    **dict.fromkeys(("to", "notify", "sender", "address"), _addresses),
    **dict.fromkeys(("agent", "whose", "agents name"), _agents),
    **dict.fromkeys(("project", "project name"), _projects),
    **dict.fromkeys(("approve ids", "deny ids", "held fragment"), partial(_ids, "held")),
    "peers name": _peers,
    "cancel message_id": partial(_ids, "outbox"),
    **dict.fromkeys(("task_id", "tasks ids", "watch ids", "task after"), partial(_ids, "tasks")),
    "job_id": _jobs,
    "timer_id": partial(_ids, "timers"),
    "sentinel_id": partial(_ids, "watch.list"),
}


def suggest(root: click.Group, line: str, replaced: str | None = None) -> list[str]:
    """For a line up to the cursor. `replaced` is the end of it that the shell will replace."""
    # The extra character keeps the last word, even an empty one.
    *words, last = split_arg_string(line + "x")[1:] or ["x"]
    typed, cli = last[:-1], Invocation()
    for word in words:
        if named := root.get_command(click.Context(root), word):
            _attach_sources(named, word, cli)
    _attach_sources(root, "", cli)
    asking = ShellComplete(root, {"obj": cli}, "meshpost", "")
    try:
        items = asking.get_completions(words, typed)
    except click.UsageError as error:  # A command with a body refuses an option with no value yet.
        if error.ctx is None:
            return []
        pending = [param for param in error.ctx.command.params if words[-1] in param.opts]
        items = [item for param in pending for item in param.shell_complete(error.ctx, typed)]
    offered = [item.value for item in items if item.type == "plain"]
    if typed.startswith("-") and "=" in typed:
        offered = [f"{typed.partition('=')[0]}={value}" for value in offered]
    kept = len(typed) - len(replaced) if replaced is not None and typed.endswith(replaced) else 0
    return [value[kept:] for value in offered]


def _attach_sources(target: click.Command, first: str, cli: Invocation) -> None:
    for param in target.params:
        if source := _SOURCES.get(f"{first} {param.name}") or _SOURCES.get(param.name or ""):
            param.shell_complete = partial(_ask_node, source, cli)  # type: ignore[method-assign]
    for name, below in getattr(target, "commands", {}).items():
        if name != "add":  # What is added has a new name.
            _attach_sources(below, first, cli)


def _ask_node(
    source: Source, cli: Invocation, ctx: click.Context, incomplete: str
) -> "list[CompletionItem]":
    from node.admin.doctor.background import BackgroundCall

    def ask() -> list[str]:
        with Client(home=cli.named_home) as node:
            return sorted(set(source(node)))

    with suppress(MeshpostError, TimeoutError):
        names, start = BackgroundCall(ask, TIMEOUT).result(), incomplete.lower()
        return [CompletionItem(name) for name in names if name.lower().startswith(start)]
    return []
