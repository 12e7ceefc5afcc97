"""Delivered mail becomes signals."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from envelope.address import USER, is_channel, local_part, split_local_part
from envelope.message import Message
from envelope.ports import Transaction
from meshpost.text import did_you_mean
from scheduler.state import activations, agents, projects, signals
from scheduler.state.projects import Plans
from scheduler.state.signals import MESSAGE, NewSignal


def why_undeliverable(db: Connection, plans: Plans, recipient: str, node: str) -> str | None:
    """None when this node has such an agent or channel."""
    if recipient == USER or agents.get(db, recipient):
        return None
    project_name, name = split_local_part(recipient)
    if not is_channel(recipient):
        everyone = agents.addresses(db)
        # The likeliest slip across projects is to leave the project out.
        namesakes = [parts for parts in map(split_local_part, everyone) if parts[1] == name]
        advice = did_you_mean(recipient, [*everyone, USER], "`meshpost agents` lists them.")
        if namesakes:
            advice = f"Did you mean {'/'.join(namesakes[0])!r}?"
        return f"There is no agent {recipient!r} on {node}. {advice}"
    project = projects.get(db, project_name)
    plan = plans.of(db, project) if project else None
    if plan and plan.has_channel(name):
        return None
    declared = plan.spec.all_channels if plan else []
    known = [local_part(project_name, channel) for channel in declared]
    advice = did_you_mean(recipient, known, "Declare it under `channels:`.")
    return f"There is no channel {recipient!r} on {node}. {advice}"


def signal(
    tx: Transaction,
    node: str,
    messages: Mapping[int, Message],
    activation: str | None,
    joined: Mapping[str, Sequence[str]],
) -> list[int]:
    """Make each message's signals. Returns those posted to a channel that has nobody else here.

    `joined` has, for each channel, its members on this node that are not in its project.
    """
    made: list[NewSignal] = []
    unheard = []
    members: dict[str, list[str]] = {}
    for number, message in messages.items():
        source = message.sender if message.sender_node == node else message.source
        targets, channel = [message.recipient], None
        if is_channel(message.recipient):
            channel = message.recipient
            if channel not in members:
                project = split_local_part(channel)[0]
                own = [each.address for each in agents.in_project(tx.db, project)]
                members[channel] = list(dict.fromkeys([*own, *joined[channel]]))
            targets = [member for member in members[channel] if member != source]
            if not targets:
                unheard.append(number)
        size, priority = message.size, message.priority
        if message.data or message.files:
            size += signals.weight(message.data) + signals.weight(message.files)
        for target in targets:
            made.append(
                NewSignal(
                    MESSAGE, target, priority, size, number, channel, source, activation, True
                )
            )
    tx.log_each("message.created", messages)
    signals.add(tx, made)
    activations.count_useful(tx, activation, len(messages))
    return unheard


def note_departure(tx: Transaction, activation: str, messages: Mapping[int, Message]) -> None:
    """Mail that wakes nobody here, or not yet, is its activation's effect all the same."""
    signals.add(
        tx,
        [
            NewSignal(MESSAGE, None, m.priority, m.size, number, None, m.sender, activation, True)
            for number, m in messages.items()
        ],
    )
    activations.count_useful(tx, activation, len(messages))
