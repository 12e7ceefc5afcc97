"""The argument `attach`: which paths a caller may name, and the node's copy of them."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from envelope.files import FILES_CEILING
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted_path
from node.api.arguments import Arguments, AtMost
from node.api.call import Call
from node.mail.context import MailContext
from node.mail.service import MailService
from scheduler.ports import Attached
from scheduler.runners.client_folders import own_folders
from scheduler.sentinels.paths import PathScope, WatchedPath

MAX_WITHIN = 100


class Attaching(Arguments):
    attach: Annotated[Sequence[str], AtMost(FILES_CEILING)] = ()
    cwd: str | None = None
    within: Annotated[Sequence[str], AtMost(MAX_WITHIN)] | None = None


@asynccontextmanager
async def attach(
    call: Call, mail: MailContext, mailer: MailService, args: Attaching
) -> AsyncIterator[Attached]:
    """Store the message inside the block."""
    async with mailer.copier.attach(named_paths(call, mail, args)) as attached:
        if attached.manifest is None:
            raise BadInput(
                f"There is no file to attach, so nothing was sent. {' '.join(attached.warnings)}"
            )
        yield attached


def named_paths(call: Call, mail: MailContext, args: Attaching) -> list[tuple[str, WatchedPath]]:
    """Each with the name that it travels under. A path that is given twice counts once."""
    return list(dict.fromkeys(allowed_paths(call, mail, args, args.attach, "attach")))


def allowed_paths(
    call: Call, mail: MailContext, args: Attaching, paths: Sequence[str], verb: str
) -> Iterator[tuple[str, WatchedPath]]:
    mounts = mail.workplaces.mounts(call.db, call.caller.agent)
    folders = _client_folders(call, mail) if mounts is None else None
    within = args.within if mounts is None and folders is None else None
    scope = PathScope(args.cwd or "/", mounts)
    for typed in paths:
        if not (typed.startswith(("/", "~")) or (args.cwd or "").startswith("/")):
            raise BadInput(
                f"{quoted_path(typed)} is a relative path. Give the whole path, or `cwd`."
            )
        path = scope.resolve(typed, verb)
        name = Path(os.path.normpath(path.shown)).name
        if folders:  # Its links may lead anywhere among its own folders.
            path = PathScope("/", folders).resolve(os.path.realpath(path.path), verb)
        elif within is not None:
            path = _kept_within(call, mail, within, path, verb)
        yield name, path


def _kept_within(
    call: Call, mail: MailContext, within: Sequence[str], path: WatchedPath, verb: str
) -> WatchedPath:
    """Of the node's home, which has others' mail too, only the caller's own folders count."""
    places, agent = mail.workplaces, call.caller.agent
    own = [places.for_tasks(call.db, agent).path]
    if not call.caller.is_operator:  # Who may have been shown the files of held mail.
        own.append(places.for_files(call.db, agent).path)
    real, home = os.path.realpath(path.path), os.path.realpath(places.home)
    given = [os.path.realpath(PathScope("/").resolve(each).path) for each in within]
    if Path(real).is_relative_to(home):
        given = [each for each in given if each.startswith(f"{home}/")]
    folders = {each: Path(each) for each in (*given, *map(os.path.realpath, own))}
    try:
        return PathScope("/", folders).resolve(real, verb)
    except Refused as error:
        raise Refused(f"{error} Copy it there, or use the `meshpost` command.") from None


def _client_folders(call: Call, mail: MailContext) -> Mapping[str, Path] | None:
    """The node reads as the operator, so a client's own sandbox would never see it."""
    spec = call.plans.agent(call.db, call.caller.agent)
    if spec is None or spec.client is None:
        return None
    real = map(os.path.realpath, own_folders(mail.workplaces.home, call.caller.agent, spec))
    return {each: Path(each) for each in real}
