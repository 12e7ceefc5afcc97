"""Checks of the agents, and of what runs them: programs, keys, Docker and toolpacks."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from sqlite3 import Connection

from envelope.address import USER, local_part
from meshpost.errors import MeshpostError
from meshpost.text import counted, flattened
from node.admin.doctor.finding import BROKEN, OK, SKIPPED, WARNING, Finding, advised, or_ok
from node.admin.doctor.inspection import Inspection, NodeEnvironment
from node.config import tool_names
from node.mail import mailbox
from scheduler.config.spec import AgentSpec
from scheduler.state import agents, projects, signals


def local_agents(inspection: Inspection) -> Iterator[Finding]:
    declared, environment = inspection.declared_agents(), inspection.environment
    found = [
        f
        for name, spec in declared.items()
        for f in _missing_needs(name, spec, environment, inspection)
    ]
    found += [
        Finding(WARNING, sentence, "Correct it, and load the file again.")
        for project in inspection.projects()
        for sentence in tool_names.warnings(project)
    ]
    wakeable: dict[str, bool | None] = {}
    if inspection.status:
        with inspection.client() as client:
            own = (each for each in client.pages("agents") if each["runner"])
            wakeable = {each["address"].rpartition("@")[0]: each["wakeable"] for each in own}
    known = []
    if inspection.has_tables():
        with inspection.reading() as db:
            known = agents.everyone(db)
            unread = {each.address: _unread(db, each.address) for each in known}
            for project in projects.everyone(db):
                failed = {each.address for each in known if each.state == agents.FAILED}
                for name, why in projects.Plans().of(db, project).unusable.items():
                    if (address := local_part(project.name, name)) not in failed:
                        found.append(advised(BROKEN, f"{address} cannot run. {why}"))
                members = (each.address for each in known if each.project == project.name)
                found += judge_project(project, sum(unread[a] for a in members))
            if for_user := _unread(db, USER):
                waiting = counted(for_user, "unread message")
                found.append(Finding(WARNING, f"You have {waiting}.", "Run `meshpost recv`."))
            for agent in known:
                found += judge_agent(agent, unread[agent.address], wakeable.get(agent.address))
    all_ok = "None has failed or lacks its program." if declared or known else "None yet."
    yield from or_ok(found, all_ok)


def _unread(db: Connection, agent: str) -> int:
    """A post to a channel is in no member's mailbox."""
    return mailbox.usage(db, (mailbox.UNREAD, agent))[0] + signals.count_waiting_posts(db, agent)


def judge_project(project: projects.Project, unread: int) -> Iterator[Finding]:
    name, start = project.name, f"`meshpost project start {project.name}`"
    waits = f", and its agents have {counted(unread, 'unread message')}" if unread else ""
    if project.state == projects.SUBMITTED:
        fix = f"Run `meshpost project approve {name}`, or send it back with {start}."
        yield Finding(WARNING, f"The project {name} waits for your approval{waits}.", fix)
    elif unread and project.state != projects.RUNNING:
        yield Finding(WARNING, f"The project {name} is {project.state}{waits}.", f"Run {start}.")


def judge_agent(agent: agents.Agent, unread: int, wakeable: bool | None) -> Iterator[Finding]:
    name, waiting = agent.address, counted(unread, "unread message")
    if agent.state == agents.FAILED:
        logs = f"See `meshpost logs {agent.activation[-8:]}`. " if agent.activation else ""
        fix = f"{logs}When it is mended, run `meshpost agents retry {name}`."
        yield Finding(BROKEN, f"{name} has failed: {flattened(agent.error)}", fix)
    elif unread and agent.state == agents.STOPPED:
        fix = f"Run `meshpost agents start {name}`."
        yield Finding(WARNING, f"{name} is stopped, and has {waiting}.", fix)
    elif unread and wakeable is False and agent.state != agents.RUNNING:
        yield Finding(
            WARNING,
            f"{name} has {waiting}, and cannot be woken.",
            f"Start its client, connect one with `meshpost connect CLIENT --as {name}`, "
            f"or take the mail with `meshpost recv --as {name}`.",
        )


def docker(inspection: Inspection) -> Iterator[Finding]:
    specs = {
        name: spec.docker for name, spec in inspection.declared_agents().items() if spec.docker
    }
    if not specs:
        return
    from scheduler.runners.docker.engine import Engine

    for name, spec in specs.items():
        for mount in spec.mounts:
            if not mount.source.exists():
                message = f"{name} mounts {mount.source}, which is not there."
                yield Finding(BROKEN, message, "Make it, or correct the agent's mounts.")
    try:
        with closing(Engine(inspection.environment.docker_host)) as engine:
            images = dict.fromkeys(spec.image for spec in specs.values())
            absent = [image for image in images if not engine.has_image(image)]
    except MeshpostError as error:
        yield advised(BROKEN, error)
        return
    yield from or_ok(map(_absent_image, absent), f"The engine has {', '.join(images)}.")


def toolpacks(inspection: Inspection) -> Iterator[Finding]:
    if inspection.status:
        with inspection.client() as client:
            packs = client.call("toolpacks")
        fix = "Mend the file, and run `meshpost reload`."
        for pack in packs:
            error = pack["error"]
            yield Finding(BROKEN, error, fix) if error else Finding(OK, f"{pack['file']} loaded.")
        return
    for path in (path for project in inspection.projects() for path in project.toolpacks):
        if path.exists():  # Loading it would run its code.
            yield Finding(SKIPPED, f"{path} is there. Only a running node loads it.")
        else:
            yield Finding(BROKEN, f"{path} is not there.", "Correct its path under `toolpacks`.")


def _missing_needs(
    name: str, spec: AgentSpec, environment: NodeEnvironment, inspection: Inspection
) -> Iterator[Finding]:
    key = spec.a2a.token_env if spec.a2a else spec.model and spec.model.key_variable
    if key and key not in environment.variables:
        status, where = (BROKEN, "for the node") if inspection.checkup else (WARNING, "here")
        yield Finding(
            status,
            f"{name} needs {key}, which is not set {where}.",
            "Set it where the node is started, and start the node again.",
        )
    if spec.a2a and find_spec("a2a") is None:
        fix = "In meshpost's clone, run `pipx install --force '.[a2a]'`."
        yield Finding(BROKEN, f"{name} needs the extra a2a, which is not installed.", fix)
    if spec.runner != "process":
        return
    folder = spec.cwd or inspection.home.path
    program = spec.client.program if spec.client else spec.command[0] if spec.command else None
    if not folder.is_dir():
        message = f"{name} runs in {folder}, which is not a folder."
        yield Finding(BROKEN, message, "Make it, or correct the agent's `cwd`.")
    elif program and not _can_run(program, folder, spec.env.get("PATH", environment.path)):
        yield _absent_program(name, program, (folder / program).is_file() and "/" in program)


def _can_run(program: str, folder: Path, path: str) -> bool:
    """It is looked for as the runner does: from the agent's folder, with meshpost's own last."""
    if "/" in program:
        return shutil.which(folder / program) is not None
    places = [*(path or os.defpath).split(os.pathsep), sysconfig.get_path("scripts")]
    return any(shutil.which(folder / place / program) for place in places)


def _absent_program(name: str, program: str, is_there: bool) -> Finding:
    if is_there:
        message = f"{name} runs {program}, which is not executable."
        return Finding(BROKEN, message, "Use `chmod +x` on it.")
    where = "there" if "/" in program else "on the node's PATH"
    fix = "Install it, or give its full path in the agent's settings."
    return Finding(BROKEN, f"{name} runs {program}, which is not {where}.", fix)


def _absent_image(image: str) -> Finding:
    return Finding(
        WARNING,
        f"The engine lacks {image}, so the first activation has to pull it.",
        f"Run `docker pull {image}`, or `meshpost image build --tag {image}` if it is your own.",
    )
