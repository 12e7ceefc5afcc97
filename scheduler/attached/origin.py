"""Which session a hook, a tool call or a shell command comes from."""

import os
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

import psutil

from scheduler.attached import processes, sessions
from scheduler.attached.processes import CLAUDE, CODEX, ProcessId
from scheduler.attached.sessions import NAMELESS, Session


class Unnamed(NamedTuple):
    """A session that is to be an agent of its own."""

    session: Session
    shown_by: ProcessId = ProcessId(0, 0)  # What shows it to the user, if that is certain.
    started_by: str | None = None  # The agent of the session that started it.


def of_hook(db: Connection, agent: str, name: str, pid: int | None) -> Session:
    """A new one is not stored yet. `pid` is the hook's own."""
    above = processes.above_shells(pid, skip=1) if pid else None
    session = _in_process(above, agent, name)
    if known := sessions.current(db, session):
        return known
    if pid and above and session.client == CODEX and _is_server(above):
        with suppress(psutil.Error):
            terminals = processes.codex_terminals(psutil.Process(pid).cwd())
            session = _with_terminal(session, sessions.everyone(db), terminals)
    return session._replace(nested=bool(_starter(db, session, agent)))


def of_unnamed(db: Connection, name: str, folder: str, pid: int | None, skip: int = 1) -> Unnamed:
    """`pid` is the hook's own, or with `skip` 0 the client's."""
    above = processes.above_shells(pid, skip) if pid else None
    session = _in_process(above, NAMELESS, name)
    shown_by, known = session.process, sessions.by_name(db, name)
    if known and known.agent != NAMELESS and known.process.matches(session.process):
        return Unnamed(session)
    if above and session.client == CODEX and _is_server(above):
        terminals = processes.codex_terminals(folder)
        session = _with_terminal(session, sessions.everyone(db), terminals)
        shown_by = terminals[0] if len(terminals) == 1 else ProcessId(0, 0)
    starter = _starter(db, session, None)
    return Unnamed(session, shown_by, starter.agent if starter else None)


def of_process(db: Connection, pid: int | None, name: str | None = None) -> Session | None:
    """`name` is the session that the process itself says it works for."""
    return _owner(sessions.everyone(db), pid, name=name) if pid else None


def is_nested(db: Connection, agent: str, pid: int | None) -> bool:
    """Whether the process works for one of the agent's nested sessions."""
    if not any(each.nested for each in sessions.of(db, agent)):
        return False
    session = of_process(db, pid)
    return bool(session and session.nested and session.agent == agent)


def is_nested_in_activation(pid: int | None) -> bool:
    """Whether its client was started by another, which the node ran. Both have the token."""
    clients, below = 0, None
    with suppress(psutil.Error):
        for process in processes.lineage(pid) if pid else ():
            if process.pid == os.getpid():
                return clients > 1
            client = processes.client_in(process)
            # A launcher has its client's name. Only Claude Code's is always another program.
            program = client, process.exe() if client == CLAUDE else None
            is_launcher = below and below[0] == client and (client != CLAUDE or below != program)
            clients += bool(client and not is_launcher)
            below = program
    return False


def _in_process(process: psutil.Process | None, agent: str, name: str) -> Session:
    if process and (client := processes.client_in(process)):
        with suppress(psutil.Error):
            return Session(None, agent, name, *ProcessId.of(process), client)
    return Session(None, agent, name)


def _starter(db: Connection, session: Session, agent: str | None) -> Session | None:
    others = [each for each in sessions.everyone(db) if each.pid != session.pid]
    return _owner(others, session.pid, agent) if session.pid else None


def _is_server(client: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "app-server" in client.cmdline()
    return False


def _with_terminal(
    session: Session, known: Sequence[Session], terminals: Sequence[ProcessId]
) -> Session:
    """Codex does not say which. A wrong guess only changes which session is woken first."""
    taken = {each.terminal_pid for each in known}
    pid, started = min(terminals, key=lambda each: each.pid in taken, default=(0, 0))
    return session._replace(terminal_pid=pid, terminal_started=started)


def _owner(
    known: Sequence[Session], pid: int, agent: str | None = None, name: str | None = None
) -> Session | None:
    """The nearest session above a process, or else a live one that its environment names.

    A tmux server hands one environment to whatever it runs, so for a client that is itself
    connected, as `agent`, the environment counts only if it names a session of the same agent.
    """
    if not known:
        return None
    names = {name} if name else processes.inherited_sessions(pid)
    for process in processes.lineage(pid):
        if process.pid == os.getpid():  # The node may have been started from a session's shell.
            return None
        here = [each for each in known if each.pid == process.pid and not each.has_died]
        if named := [each for each in here if each.name in names]:
            return named[0]
        if here:  # One Codex server runs the threads of all folders, connected or not.
            return None if names and here[0].client == CODEX else here[0]
    named = [each for each in known if each.name in names and agent in (None, each.agent)]
    return next((each for each in named if not each.has_died), None)
