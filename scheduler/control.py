"""What an operator does to projects and agents."""

from envelope.address import DEFAULT_PROJECT, RESERVED, USER, local_part, split_local_part
from envelope.message import Draft
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from scheduler.config.spec import ProjectSpec
from scheduler.context import Context
from scheduler.sentinels import ending
from scheduler.state import activations, agents, memory, projects, signals
from scheduler.state.agents import ATTACHED, Agent
from scheduler.state.projects import Project
from scheduler.waking import failures, finishing, nudges, spending


def apply_project(tx: Transaction, context: Context, spec: ProjectSpec) -> Project:
    """Add a project, or bring it in line with its file. Its state and its mail stay."""
    state = projects.RUNNING if spec.name == DEFAULT_PROJECT else projects.INITIALIZED
    project, roster = projects.save(tx, spec, state), spec.roster()
    context.plans.refresh(tx.db, project)
    for agent in agents.in_project(tx.db, spec.name):
        if agent.name not in roster:
            if agent.declared:
                remove_agent(tx, context, agent)
        elif (agent.runner == ATTACHED) != (roster[agent.name].runner == ATTACHED):
            _switch_runner(tx, context, agent)
    for name, each in roster.items():
        agents.put(tx, local_part(spec.name, name), each.role, each.runner, declared=True)
    spending.check_project(tx, context, spec.name)
    return project


def start_project(tx: Transaction, context: Context, project: Project) -> Project:
    if project.state == projects.RUNNING:
        return project
    plan = context.plans.of(tx.db, project)
    if project.state == projects.INITIALIZED and plan.error:  # Its task would never be sent.
        raise Refused(f"The project {project.name} cannot start. {plan.error}")
    for agent in agents.in_project(tx.db, project.name):
        if agent.state == agents.QUIET:
            agents.move(tx, agent, agents.QUIET)  # Time spent stopped does not count as quiet.
            agents.remember(tx, agent)  # `move` cleared its alarm, and the nudge is still due.
        agents.mark_due(tx, agent.address)
        tx.touch(signals.topic(agent.address))
    if project.state == projects.INITIALIZED and plan.spec.task and plan.roster:
        first = f"{project.name}/{next(iter(plan.roster))}"
        context.mailer.notify(tx, Draft(USER, first, plan.spec.task))
    return projects.move(tx, project, projects.RUNNING)


def stop_project(tx: Transaction, context: Context, project: Project) -> Project:
    if project.state == projects.STOPPED:
        return project
    for agent in agents.in_project(tx.db, project.name):
        _end_activation(tx, context, agent)
    return projects.move(tx, project, projects.STOPPED)


def remove_project(tx: Transaction, context: Context, project: Project) -> int:
    if project.name == DEFAULT_PROJECT:
        raise Refused("node.yaml describes the project default. Edit that file instead.")
    bounced = sum(remove_agent(tx, context, a) for a in agents.in_project(tx.db, project.name))
    projects.delete(tx, project)
    spending.check_project(tx, context, project.name)
    return bounced


def attach(tx: Transaction, address: str, role: str | None = None) -> Agent:
    """Register an attached agent. Doing it again changes at most the role."""
    project, name = split_local_part(address)
    if name in RESERVED:
        raise BadInput(f"The name {name!r} is reserved. Choose another.")
    projects.named(tx.db, project)
    known = agents.get(tx.db, address)
    if known and known.for_session and (role is None or known.ended_at is not None):
        raise Refused(
            f"{address} is the name of a client's session, and ends with it. Choose another, or "
            f"first run `meshpost agents remove {address}`."
        )
    if known is None or not known.declared:
        return agents.put(tx, address, role or (known and known.role), ATTACHED, declared=False)
    if known.runner != ATTACHED or role not in (None, known.role):
        raise Refused(f"{address} is described in its project's file. Change it there.")
    return known


def set_busy(tx: Transaction, agent: Agent, busy_for: float | None) -> Agent:
    """None is idle."""
    if agent.runner != ATTACHED:
        raise Refused(f"This node runs {agent.address}, and knows when it is busy.")
    if agent.state == agents.STOPPED:
        raise Refused(f"{agent.address} is stopped. Run `meshpost agents start {agent.address}`.")
    state = agents.QUIET if busy_for is None else agents.RUNNING
    if state != agent.state:
        agent = agents.move(tx, agent, state)
    if busy_for is not None:
        agents.remember(tx, agent._replace(alarm_at=tx.now + busy_for))
    return agent


def stop_agent(tx: Transaction, context: Context, agent: Agent) -> Agent:
    _end_activation(tx, context, agent)
    return agent if agent.state == agents.STOPPED else agents.move(tx, agent, agents.STOPPED)


def start_agent(tx: Transaction, context: Context, agent: Agent) -> Agent:
    if agent.state != agents.STOPPED:
        return agent
    signals.offer_again(tx, agent.address)
    tx.touch(signals.topic(agent.address))
    still_ending = agent.runner != ATTACHED and activations.running_for(tx.db, agent.address)
    return agents.move(tx, agent, agents.RUNNING if still_ending else agents.QUIET)


def retry_agent(tx: Transaction, context: Context, agent: Agent) -> Agent:
    if agent.state != agents.FAILED:
        raise Refused(f"{agent.address} is {agent.status.status}, so there is nothing to retry.")
    spec = context.plans.agent(tx.db, agent.address)
    if not signals.offer_again(tx, agent.address) and nudges.can_be_nudged(spec):
        text = "Your last turn failed, and the operator asks you to try again."
        signals.add(tx, [nudges.signal(nudges.RETRY, agent, Priority.P2, text, error=agent.error)])
    return agents.move(tx, agent, agents.QUIET)


def remove_agent(tx: Transaction, context: Context, agent: Agent) -> int:
    """Returns how many messages bounced. A channel's posts still reach its other members."""
    _disown_activation(tx, context, agent)
    ending.forget_owner(tx, context.mailer, agent.address)
    memory.forget(tx, agent.address)
    agents.delete(tx, agent)
    unread = list(signals.unread(tx.db, agent.address))
    direct = [each for each in unread if not each.channel]
    finishing.settle(tx, context.mailer, [each for each in unread if each.channel], signals.CLOSED)
    reason = f"{agent.address} was removed before it read the message."
    if agent.ended_at is not None:
        reason = f"The session of {agent.address} ended before it read the message."
    failures.give_up(tx, context.mailer, direct, reason)
    tx.touch(signals.topic(agent.address))
    return len(signals.messages_of(direct))


def _switch_runner(tx: Transaction, context: Context, agent: Agent) -> None:
    """It becomes attached, or stops being so. Its status and alarm meant something else."""
    _disown_activation(tx, context, agent)
    signals.offer_again(tx, agent.address)
    if agent.state != agents.STOPPED:
        agents.move(tx, agent, agents.QUIET)


def _disown_activation(tx: Transaction, context: Context, agent: Agent) -> None:
    if activation := activations.running_for(tx.db, agent.address):
        finishing.end(tx, context, activation, activations.REMOVED)
        activations.disown(tx, activation.id)


def _end_activation(tx: Transaction, context: Context, agent: Agent) -> None:
    if activation := activations.running_for(tx.db, agent.address):
        finishing.end(tx, context, activation, activations.STOPPED)
