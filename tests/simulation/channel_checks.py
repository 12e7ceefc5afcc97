"""What G1 and G6 mean for a post, and that the two ends of a membership agree on it."""

import math

from tests.simulation.history import steps_of
from tests.simulation.settings import CHANNEL, RUNNERS

STRIKES = 5  # Lost copies, after which channels.md says that a member is dropped.


def posts_reach_every_member(history):
    """Or the post's trace shows that member's copy as lost."""
    readers = history.readers()
    for post in history.sent():
        if not (post.is_post and "delivered" in steps_of(post.at_receiver)):
            continue
        host, got = post.node, {each.address for each in readers[post.body]}
        passed_on_by = min((each.step for each in readers[post.body]), default=math.inf)
        possible = history.in_force(host, post.step)
        own = [name for name in ("pm", *RUNNERS) if all(each.has(name) for each in possible)]
        joined = [
            member
            for member, where in history.joins
            if where == host and _is_surely_member(history, member, host, post.step, passed_on_by)
        ]
        history.seen["copy owed"] += len(joined)
        history.seen["copy lost"] += len(_lost_for(post))
        for member in [*(f"{name}@{host}" for name in own), *joined]:
            if member not in (f"pm@{post.origin}", *got, *_lost_for(post)):
                yield f"the post {post.id} never reached {member}, and its trace does not say so"


def posts_reach_only_members(history):
    held = {each["id"] for lists in history.held_lists.values() for some in lists for each in some}
    for each in history.received():
        post = history.letters.get(each.body)
        if not (post and post.is_post):
            continue
        if each.address == f"pm@{post.origin}":
            yield f"the post {post.id} came back to its author"
        if each.node == post.node:
            continue
        key = each.address, post.node
        ended = [gone for gone in history.partings.get(key, ()) if gone.is_certain]
        since = max((gone.asked for gone in ended if gone.done <= post.step), default=0)
        asked = [join for join in history.joins.get(key, ()) if join.asked < each.step]
        joins = [join for join in asked if since < join.asked]
        # Its node takes posts again once it has asked again, and its leave may be on the way yet.
        has_left = any(gone.by_member and gone.asked == since for gone in ended)
        if has_left and any(post.step < history.denied.get(j.id, math.inf) for j in joins):
            joins = asked
        if all(join.id in held and join.id not in history.approved for join in joins):
            yield f"the post {post.id} reached {each.address}, who was not a member"


def memberships_agree(mesh, history):
    """A member that gets no more posts must not go on believing that it does."""
    told = history.answers("bounce", "channel.dropped")
    for (member, host), joins in history.joins.items():
        key, node, last = (member, host), member.partition("@")[2], joins[-1]
        believes, is_listed = (key in history.memberships[name] for name in (node, host))
        has_heard = last.told == "refused" or told[last.id]
        if believes and not is_listed:
            yield f"{member} is shown as a member on {node}, and {host} does not have it"
        # A member whose second join is turned away stays listed until it refuses a copy.
        if is_listed and not believes and not (has_heard or _is_disturbed(history, member, 0)):
            yield f"{host} still has {member} as a member"
        has_left = any(gone.asked > last.asked for gone in _leaves(history, member, host))
        if not (believes or has_heard or has_left or _is_disturbed(history, member, last.asked)):
            yield f"{member} is no member on {host}, and was never told"


def may_be_withdrawn(history, member, host):
    """Whether a held join had cause to go without a decision."""
    is_closed = any(not each.has(CHANNEL) for each in history.in_force(host, 0))
    has_parted = (member, host) in history.partings
    return is_closed or has_parted or _is_disturbed(history, member, 0)


def _is_surely_member(history, member, host, first, last):
    """Whether it had been shown as a member by the first step, and nothing ended that in time."""
    asked = [join for join in history.joins[member, host] if join.asked < last]
    if not asked or (join := asked[-1]).done > first:
        return False
    partings = history.partings.get((member, host), ())
    posts = [each for each in history.sent() if each.is_post and each.node == host]
    return not (
        any(gone.done > join.asked and gone.asked < last for gone in partings)
        or any(not each.has(CHANNEL) for each in history.in_force(host, join.asked, last))
        or _is_disturbed(history, member, join.asked, last)
        or sum(member in _lost_for(post) for post in posts) >= STRIKES
    )


def _is_disturbed(history, member, first, last=math.inf):
    """Whether its own node may have removed it, or refused its mail."""
    agent, node = member.split("@")
    possible = history.in_force(node, first, last)
    return any(
        not each.has(agent) or each.action(agent, "message", True) == "refuse" for each in possible
    )


def _leaves(history, member, host):
    return [gone for gone in history.partings.get((member, host), ()) if gone.by_member]


def _lost_for(post):
    events = post.at_receiver["events"] if post.at_receiver else ()
    return [each["detail"]["to"] for each in events if each["event"].startswith("copy_")]
