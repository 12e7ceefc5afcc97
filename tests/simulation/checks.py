"""G1 to G9 and G11, as guarantees.md states them, over what users saw. Each yields its breaches."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation import channel_checks, file_checks, job_checks
from tests.simulation.history import SECRET, body_of, steps_of
from tests.simulation.settings import CHANNEL

BAD_ENDS = ("refused", "expired", "failed")
ACKED = {"held", "delivered", "read"}
NOTICES = ("sentinel.matched", "sentinel.exhausted", "sentinel.killed")


def g1_delivered_or_told_why(mesh, history):
    bounces, readers = history.answers("bounce"), history.readers()
    for letter in history.sent():
        if letter.at_sender is None:
            yield f"{letter.id} is not on its sender's disk"
            continue
        state, reason = letter.at_sender["state"], letter.at_sender["reason"] or ""
        got, told = readers[letter.body], [each.message for each in bounces[letter.id]]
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
    for handovers in history.handovers.values():
        for each in handovers:
            if not (each.body or each.as_interrupted):
                yield f"{each.message['id']} had lost its body when {each.address} got it"
    yield from channel_checks.posts_reach_every_member(history)


def g2_acked_is_stored(mesh, history):
    for letter in history.sent():
        if (acks := ACKED & set(steps_of(letter.at_sender))) and letter.at_receiver is None:
            yield f"{letter.node} acked {letter.id} as {min(acks)}, and does not have it"


def g3_stored_once_and_repeats_marked(mesh, history):
    for (message_id, _), handovers in history.handovers.items():
        offers = [each for each in handovers if not each.as_interrupted]
        if any(not each.message["redelivered"] for each in offers[1:]):
            yield f"{message_id} was handed over again, and not marked"
        acked = history.acked.get(message_id, history.step)
        if any(each.step > acked and each.agent == "pm" for each in offers):
            yield f"{message_id} was handed over after its ack"
    readers, replies = history.readers(), history.answers("message")
    for letter in history.letters.values():
        copies = Counter(letter.is_post and each.address for each in readers[letter.body])
        if _repeats(copies) or letter.at_receiver == {"state": "several", "events": []}:
            yield f"{letter.body} was stored more than once"
        if letter.again not in (None, (letter.id, f"{letter.agent}@{letter.node}")):
            yield f"the key of {letter.id} gave another message the second time"
        if letter.kind == "message" and letter.id:
            pairs = Counter((_author(each.message), each.address) for each in replies[letter.id])
            if _repeats(pairs):
                yield f"{letter.id} was answered more than once"


def g4_lanes_keep_their_order(mesh, history):
    lanes, readers = defaultdict(list), history.readers()
    for letter in history.sent():
        for first in readers[letter.body]:
            # Mail that was held, whose lease has ended, or that was withdrawn too late, may come
            # after later mail.
            was_held = "held" in steps_of(letter.at_receiver)
            was_held |= first.message["id"] in history.approved
            if not (first.message["redelivered"] or was_held or letter.cancelled_by):
                way = letter.origin, letter.agent, letter.node, first.address
                lanes[*way, letter.priority, first.message["priority"]].append((first.step, letter))
    for lane in lanes.values():
        for (step, earlier), (next_step, later) in pairwise(lane):
            history.seen["order of posts compared" if later.is_post else "order compared"] += 1
            if next_step < step:
                yield f"{later.id} overtook {earlier.id}"


def g5_held_until_approved(mesh, history):
    for each in history.received():
        message_id, letter = each.message["id"], history.letters.get(each.body)
        actions = _actions(mesh, history, each, letter)
        if "accept" not in actions and each.step <= history.approved.get(message_id, each.step):
            yield f"{message_id} reached its agent before any approval"
        was_held = letter and "held" in steps_of(letter.at_receiver)
        if was_held and each.step <= history.approved.get(letter.id, each.step):
            yield f"{letter.id} was held, and reached {each.address} before any approval"
    for node, lists in history.held_lists.items():
        for before, after in pairwise([*lists, []]):
            for message in before:
                is_gone = message["id"] not in [each["id"] for each in after]
                if is_gone and not _may_leave_the_held(history, node, message):
                    yield f"{node} dropped {message['id']}, which it held"


def g6_only_peers_get_in_and_only_ends_read(mesh, history):
    for letter in history.sent():
        if (letter.origin, letter.node) in mesh.strangers:
            history.seen["mail from an unpaired node"] += 1
            if letter.at_receiver:
                yield f"{letter.node} took {letter.id} from a node that it had unpaired"
    for each in history.received():
        if letter := history.letters.get(each.body):
            message, to = each.message, f"{letter.agent}@{letter.node}"
            path = message["from"], message["to"] if letter.is_post else each.address
            if letter.is_post and each.node != letter.node:
                path = message.get("author"), message["from"]
            if path != (f"pm@{letter.origin}", to):
                yield f"{letter.id} arrived as from {path[0]} to {path[1]}"
    carried = [wire.carried for wire in mesh.all_wires] + [each[3] for each in mesh.broker.handed]
    if any(SECRET.encode() in each for each in carried):
        yield "a body travelled in the clear"
    for name, node in mesh.nodes.items():
        disk = node.db.serialize()
        hosts = {host for member, host in history.joins if member.endswith(f"@{name}")}
        for letter in history.letters.values():
            is_an_end = name in (letter.origin, letter.node)
            is_an_end |= letter.is_post and letter.node in hosts
            if not is_an_end and letter.body.encode() in disk:
                yield f"{name} can read {letter.body}, and is at neither end"
    yield from channel_checks.posts_reach_only_members(history)


def g7_one_activation_at_a_time(mesh, history):
    for agent in history.overlaps:
        yield f"{agent} ran twice at once"


def g8_one_notice_each(mesh, history):
    notices = defaultdict(list)
    for each in history.received():
        if each.message["kind"] in NOTICES:
            notices[each.message["data"].get("sentinel")].append(each.message)
    for sentinel_id, node in history.armed.items():
        if sentinel_id not in history.sentinels:
            history.seen["sentinel pruned"] += 1
            if (count := len(notices[sentinel_id])) != 1 or node not in mesh.pruners:
                yield f"the sentinel {sentinel_id} is gone, with {count} notices"
    for sentinel_id, sentinel in history.sentinels.items():
        told = notices[sentinel_id]
        if sentinel["kind"] == "done":  # A task's, which may lose the race with its giver's node.
            continue
        if [each["kind"] for each in told] != [f"sentinel.{sentinel['state']}"]:
            yield f"the sentinel {sentinel_id} is {sentinel['state']}, with {len(told)} notices"
        elif sentinel["state"] == "matched" and told[0]["data"]["path"] not in history.flags:
            yield f"the sentinel {sentinel_id} matched what never happened"
    ends = history.answers("bounce", *NOTICES)
    for task in history.sent():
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
    "G9": file_checks.g9_refused_files_stay_at_home,
    "G11": job_checks.g11_started_once_and_one_true_notice,
}


def _may_end(history, letter, state):
    """Giving up on mail is no way to keep G1: each bad end needs its cause."""
    possible = history.in_force(letter.node, letter.step)
    is_absent = any(not each.has(letter.agent) for each in possible)
    mail = letter.agent, letter.kind, bool(letter.files)
    is_barred = any(each.action(*mail) == "refuse" for each in possible)
    failures = [count for (each, _), count in history.failures.items() if each == letter.id]
    return {
        "read": True,
        "refused": is_absent or is_barred or letter.id in history.denied,
        "expired": letter.ttl,
        "cancelled": letter.cancelled_by,
        "failed": is_absent or max(failures, default=0) >= 3,
    }.get(state)


def _actions(mesh, history, handover, letter):
    """All that the node may rightly have done with a message when it arrived."""
    message, node = handover.message, handover.node
    origin, recipient = message["from"].partition("@")[2], message["to"].partition("@")[0]
    is_owed = message["replyTo"] is not None and message["kind"] != "task"  # An answer, or news.
    if message["kind"] == "bounce" or (message["data"] or {}).get("by") == node:  # Its own report.
        return {"accept"}
    if message["kind"] == "task.cancel":  # Whoever may start work may stop it.
        return {"accept"}
    standing = "hold" if (origin, node) in mesh.holds and not is_owed else "accept"
    possible = history.in_force(node, letter.step if letter else 0, handover.step)
    by_rule = [
        each.action(recipient, message["kind"], bool(message["attachments"])) for each in possible
    ]
    history.seen["held by a reloaded rule"] += set(by_rule) == {"hold"}
    return {action or standing for action in by_rule}


def _may_leave_the_held(history, node, message):
    if message["id"] in history.approved or message["id"] in history.denied:
        return True
    letter, recipient = history.letters.get(body_of(message)), message["to"].partition("@")[0]
    for post in history.sent():  # The word that a post was lost has that post's lifetime.
        is_its_word = message["body"].startswith(f"A post by pm@{post.origin}, ")
        if is_its_word and post.is_post and post.files and post.ttl:
            return True
    if (letter and (letter.ttl or letter.cancelled_by)) or history.task_in(message):
        return True
    if recipient == CHANNEL and message["kind"] == "channel.join":
        return channel_checks.may_be_withdrawn(history, message["from"], node)
    return any(not each.has(recipient) for each in history.in_force(node, 0))


def _author(message):
    return message.get("author", message["from"])


def _repeats(counts):
    return max(counts.values(), default=0) > 1
