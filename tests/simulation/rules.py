"""What must hold besides the guarantees, over what users saw. Each yields its breaches."""

from tests.simulation.channel_checks import memberships_agree
from tests.simulation.job_checks import slots_keep_their_order
from tests.simulation.settings import RUNNERS
from tests.simulation.task_checks import each_end_is_heard_once


def questions_are_answered_or_bounced(mesh, history):
    """Unless the last activation that had it printed nothing, or its agent ceased to reply."""
    replies, bounces = history.answers("message"), history.answers("bounce")
    for key, handovers in history.handovers.items():
        first = handovers[0]
        letter = history.letters.get(first.body)
        if first.agent not in RUNNERS or not letter or letter.id != first.message["id"]:
            continue
        if any(each.message["from"] == first.address for each in replies[letter.id]):
            history.seen["question answered"] += 1
        elif letter.told == "failed":  # Its `send` said so, and then no bounce follows.
            continue
        elif not (bounces[letter.id] or key in history.silent or _left(history, letter, first)):
            yield f"{first.address} had {letter.id}, which was neither answered nor bounced"


def _left(history, letter, handover):
    """A post does not bounce for one member that is removed, since it is the others' too."""
    since = history.in_force(handover.node, handover.step)
    return letter.is_post and not all(each.agent(handover.agent) for each in since)


def roles_choose_a_holder(mesh, history):
    for letter in history.sent():
        if not letter.to.startswith("any:"):
            continue
        role, _, node = letter.to.removeprefix("any:").partition("@")
        is_local, chosen = letter.node == letter.origin, f"{letter.agent}@{letter.node}"
        history.seen["role chose here" if is_local else "role chose a peer"] += 1
        # What a node has heard of a peer's agents may be of any age.
        possible = history.in_force(letter.node, letter.step if is_local else 0, letter.told_at)
        holders = filter(None, (each.agent(letter.agent) for each in possible))
        if role not in [each.role for each in holders] or node not in ("", letter.node):
            yield f"{letter.id} was for {letter.to}, and went to {chosen}"
        if chosen == f"pm@{letter.origin}" and not node:
            yield f"{letter.id} went to its own sender, though others have the role"


def signals_outlast_reloads(mesh, history):
    """But for one whose agent was removed, or came to take only bodies."""
    for (node, signal_id), (agent, step) in history.signals.items():
        got = history.signals_got[node, signal_id]
        agents = [each.agent(agent) for each in history.in_force(node, step)]
        if not got and all(each and each.input != "body" for each in agents):
            yield f"the signal {signal_id} never reached {agent}@{node}"
        if any(not each["redelivered"] for each in got[1:]):
            yield f"the signal {signal_id} was handed over again, and not marked"
        history.seen["signal outdated by a reload"] += not got


RULES = {
    "answers": questions_are_answered_or_bounced,
    "channels": memberships_agree,
    "roles": roles_choose_a_holder,
    "ends": each_end_is_heard_once,
    "slots": slots_keep_their_order,
    "reloads": signals_outlast_reloads,
}
