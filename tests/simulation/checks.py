"""G1 to G8, as guarantees.md states them, over what users saw. Each yields its breaches."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation.history import SECRET

BAD_ENDS = ("refused", "expired", "failed")
ACKED = {"held", "delivered", "read"}
NOTICES = ("sentinel.matched", "sentinel.exhausted", "sentinel.killed")


def g1_delivered_or_told_why(mesh, history):
    bounces = _answers(history, "bounce")
    for letter in _sent(history):
        if letter.at_sender is None:
            yield f"{letter.id} is not on its sender's disk"
            continue
        state, reason = letter.at_sender["state"], letter.at_sender["reason"] or ""
        got, told = letter.id in history.handovers, bounces[letter.id]
        if not _may_end(history, letter, state):
            yield f"{letter.id} ended {state}, with no cause"
        if state == "read" and not got:
            yield f"{letter.id} shows as read, and no agent got it"
        if got and state not in ("read", "failed") and "not confirmed" not in reason:
            yield f"{letter.id} reached its agent, and its sender was told {state}: {reason}"
        if letter.kind == "task":  # Its one word is counted under G8.
            continue
        is_owed = state in BAD_ENDS or (state, letter.cancelled_by) == ("cancelled", "user")
        if len(told) > is_owed or (is_owed and not told and letter.told != state):
            yield f"{letter.id} ended {state}, with {len(told)} bounces"
        if any(each["data"]["state"] != state or not each["data"]["reason"] for each in told):
            yield f"the bounce for {letter.id} does not say why it ended {state}"


def g2_acked_is_stored(mesh, history):
    for letter in _sent(history):
        if (acks := ACKED & set(_steps(letter.at_sender))) and letter.at_receiver is None:
            yield f"{letter.node} acked {letter.id} as {min(acks)}, and does not have it"


def g3_stored_once_and_repeats_marked(mesh, history):
    for message_id, handovers in history.handovers.items():
        offers = [each for each in handovers if not each.as_interrupted]
        if any(not each.message["redelivered"] for each in offers[1:]):
            yield f"{message_id} was handed over again, and not marked"
        if any(each.step > history.acked.get(message_id, each.step) for each in offers):
            yield f"{message_id} was handed over after its ack"
    copies = Counter(_body(each.message) for each in history.received())
    replies = _answers(history, "message")
    for letter in history.letters.values():
        if copies[letter.body] > 1 or letter.at_receiver == {"state": "several", "events": []}:
            yield f"{letter.body} was stored more than once"
        if letter.kind == "message" and letter.id and len(replies[letter.id]) > 1:
            yield f"{letter.id} was answered more than once"


def g4_lanes_keep_their_order(mesh, history):
    lanes = defaultdict(list)
    for letter in _sent(history):
        first = next(iter(history.handovers.get(letter.id, ())), None)
        # Mail that was held, or whose lease has ended, may come after later mail.
        if first and not first.message["redelivered"] and "held" not in _steps(letter.at_receiver):
            lanes[letter.lane].append((first.step, letter))
    for lane in lanes.values():
        for (step, earlier), (next_step, later) in pairwise(lane):
            history.seen["order compared"] += 1
            if next_step < step:
                yield f"{later.id} overtook {earlier.id}"


def g5_held_until_approved(mesh, history):
    for step, node, _, message, _ in history.received():
        is_held = (message["from"].partition("@")[2], node) in mesh.holds
        is_owed = message["replyTo"] is not None  # An answer, or the end of a task.
        if is_held and not is_owed and step <= history.approved.get(message["id"], step):
            yield f"{message['id']} reached its agent before any approval"
    for node, lists in history.held_lists.items():
        for before, after in pairwise([*lists, []]):
            for message in before:
                letter = history.letters.get(_body(message))
                may_go = message["id"] in history.approved or message["id"] in history.denied
                may_go |= bool(letter and (letter.ttl or letter.cancelled_by))
                if not may_go and message["id"] not in [each["id"] for each in after]:
                    yield f"{node} dropped {message['id']}, which it held"


def g6_only_peers_get_in_and_only_ends_read(mesh, history):
    for letter in history.letters.values():
        if (letter.origin, letter.node) in mesh.strangers:
            history.seen["mail from an unpaired node"] += 1
            if letter.at_receiver:
                yield f"{letter.node} took {letter.id} from a node that it had unpaired"
    for _, node, agent, message, _ in history.received():
        if letter := history.letters.get(_body(message)):
            path = (message["from"], f"{agent}@{node}")
            if path != (f"pm@{letter.origin}", f"{letter.agent}@{letter.node}"):
                yield f"{letter.id} arrived as from {path[0]} to {path[1]}"
    carried = [wire.carried for wire in mesh.all_wires] + [each[3] for each in mesh.broker.handed]
    if any(SECRET.encode() in each for each in carried):
        yield "a body travelled in the clear"
    for name, node in mesh.nodes.items():
        disk = node.db.serialize()
        for letter in history.letters.values():
            if name not in (letter.origin, letter.node) and letter.body.encode() in disk:
                yield f"{name} can read {letter.body}, and is at neither end"


def g7_one_activation_at_a_time(mesh, history):
    for agent in history.overlaps:
        yield f"{agent} ran twice at once"


def g8_one_notice_each(mesh, history):
    notices = defaultdict(list)
    for each in history.received():
        if each.message["kind"] in NOTICES:
            notices[each.message["data"].get("sentinel")].append(each.message)
    for lost in sorted(set(history.armed) - set(history.sentinels)):
        yield f"the sentinel {lost} was lost"
    for sentinel_id, sentinel in history.sentinels.items():
        told = notices[sentinel_id]
        if sentinel["kind"] == "done":  # A task's, which may lose the race with its giver's node.
            continue
        if [each["kind"] for each in told] != [f"sentinel.{sentinel['state']}"]:
            yield f"the sentinel {sentinel_id} is {sentinel['state']}, with {len(told)} notices"
        elif sentinel["state"] == "matched" and told[0]["data"]["path"] not in history.flags:
            yield f"the sentinel {sentinel_id} matched what never happened"
    ends = _answers(history, "bounce", *NOTICES)
    for task in _sent(history):
        state = task.at_sender and task.at_sender["state"]
        knows = task.told in BAD_ENDS or (state, task.cancelled_by) == ("cancelled", "pm")
        if task.kind == "task" and not (not knows) <= len(ends[task.id]) <= 1:
            yield f"the giver of the task {task.id} heard {len(ends[task.id])} ends"


GUARANTEES = {
    "G1": g1_delivered_or_told_why,
    "G2": g2_acked_is_stored,
    "G3": g3_stored_once_and_repeats_marked,
    "G4": g4_lanes_keep_their_order,
    "G5": g5_held_until_approved,
    "G6": g6_only_peers_get_in_and_only_ends_read,
    "G7": g7_one_activation_at_a_time,
    "G8": g8_one_notice_each,
}


def _may_end(history, letter, state):
    """Giving up on mail is no way to keep G1: each bad end needs its cause."""
    return {
        "read": True,
        "refused": letter.agent == "nobody" or letter.id in history.denied,
        "expired": letter.ttl,
        "cancelled": letter.cancelled_by,
        "failed": history.failures[letter.id] >= 3,
    }.get(state)


def _sent(history):
    return [letter for letter in history.letters.values() if letter.id]


def _steps(trace):
    return [each["event"] for each in trace["events"]] if trace else []


def _body(message):
    return message["body"].partition("\n")[0]  # A task's contract follows.


def _answers(history, *kinds):
    answers = defaultdict(list)
    for each in history.received():
        if each.message["kind"] in kinds:
            answers[each.message["replyTo"]].append(each.message)
    return answers
