"""What the users of one run did and saw, in order. The checks read nothing else."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from tests.simulation.settings import CHANNEL, Settings

SECRET = "secret-"  # Every body that a user writes starts so.


@dataclass
class Letter:
    """A message, a post or a task from the agent `pm`."""

    body: str
    origin: str
    to: str  # As it was typed, which may be a role.
    priority: str
    kind: str
    ttl: float | None
    step: int  # Just before it was sent.
    files: dict  # By name, the bytes and whether it is executable.
    id: str | None = None
    agent: str | None = None  # With `node`, the recipient that the sending call named.
    node: str | None = None
    told: str | None = None  # The state that the sending call reported.
    told_at: int | None = None
    again: tuple | None = None  # The id and the recipient that its key gave a second time.
    cancelled_by: str | None = None  # Who asked, whether or not in time.
    at_sender: dict | None = None  # Its traces, once all was at rest.
    at_receiver: dict | None = None

    @property
    def is_post(self):
        return self.agent == CHANNEL


@dataclass
class Given:
    """A task of a plan. Unlike a letter, it may go to several workers in turn."""

    body: str
    origin: str
    queue: bool
    after: list
    quiet: bool
    result: dict  # The files that its workers leave.
    is_easy: bool  # Its workers finish it and its giver lets them, so that plans get to their end.
    id: str | None = None
    asked: list = field(default_factory=list)  # Each cancel, retry and resume, done or not.
    told_by_call: int = 0  # Answers, perhaps lost, that may have stood in for a bounce.
    was_done: bool = False  # Some worker has said so.

    @property
    def may_be_retried(self):
        return "retry" in self.asked or any(each.may_be_retried for each in self.after)


@dataclass
class Job:
    name: str
    node: str
    owner: str
    notify: str
    slot: str | None
    seconds: float  # That its command would take,
    status: int  # and how it would then exit.
    limit: float | None
    step: int  # Just before it was asked for.
    id: str | None = None
    accepted: float = math.inf  # The steps at which `jobs.run` and `jobs.cancel` returned.
    cancelled: float = math.inf
    is_unwanted: bool = False
    could_not_start: int | None = None
    starts: list = field(default_factory=list)
    outcome: str | None = None  # What its shim saw. Only a reboot makes it `lost`.

    @property
    def output(self):
        return f"The output of {self.name}."


@dataclass
class Change:
    """Something that took effect between two steps, if at all."""

    asked: int
    done: float = math.inf


@dataclass(kw_only=True)
class Reload(Change):
    settings: Settings


@dataclass(kw_only=True)
class Join(Change):
    """It is done when its agent has been shown as a member."""

    id: str | None = None
    told: str | None = None


@dataclass(kw_only=True)
class Parting(Change):
    """A member leaves, or is removed."""

    by_member: bool = False
    is_certain: bool = False  # No join that was asked for earlier can outlast it.


class Handover(NamedTuple):
    step: int
    node: str
    agent: str
    message: dict
    as_interrupted: bool  # Shown to an activation as what the last one was cut short on.

    @property
    def address(self):
        return f"{self.agent}@{self.node}"

    @property
    def body(self):
        return body_of(self.message)


class History:
    def __init__(self):
        self.trace, self.seen = [], Counter()
        self.letters = {}  # By body, in the order sent.
        self.tasks = {}  # Those of plans, by body.
        self.jobs = {}  # By name, in the order asked for.
        self.attempts = {}  # By id, its task's id and its worker's node.
        self.left_running, self.cancelled, self.reported = set(), set(), set()  # Ids of attempts.
        self.ends = defaultdict(list)  # By task's id, those that are news to its giver.
        self.handovers = defaultdict(list)  # By id and address, since a post has several readers.
        self.acked, self.approved, self.denied = {}, {}, {}  # By id, the step.
        self.failures = Counter()  # By id and address, the activations that failed on it.
        self.silent = set()  # Ids and addresses, where the last activation had no answer to give.
        self.held_lists = defaultdict(list)  # By node, each answer of `held`.
        self.sentinels = {}  # By id, as `watch.list` shows them at rest.
        self.armed, self.flags = {}, set()  # The first has each sentinel's node, by its id.
        self.reloads = defaultdict(list)  # By node. The first has the settings that it began with.
        self.joins, self.partings = defaultdict(list), defaultdict(list)  # By member and host.
        self.memberships = {}  # By node, the members and hosts that `channel.list` shows at rest.
        self.stopped = set()  # Addresses that are surely stopped just now.
        self.signals, self.signals_got = {}, defaultdict(list)  # By id.
        self.wanted = set()  # The ids of messages whose files a node has asked for.
        self.overlaps, self.breaches = [], []  # The second has what only shows as it happens.

    @property
    def step(self):
        return len(self.trace)

    def note(self, node, what, *detail):
        """Returns the number of this step."""
        self.seen[what] += 1
        self.trace.append(" ".join(map(str, (f"{trio.current_time():.6f}", node, what, *detail))))
        return self.step

    def breach(self, rule, node, how):
        self.note(node, "BREACH", how)
        self.breaches.append((rule, how))

    def hand_over(self, node, agent, message, as_interrupted=False):
        again = "shown as interrupted" if as_interrupted else "redelivered"
        what = again if as_interrupted or message["redelivered"] else f"got {message['kind']}"
        step = self.note(node, what, agent, message["id"], message["replyTo"] or "")
        handover = Handover(step, node, agent, message, as_interrupted)
        self.handovers[message["id"], handover.address].append(handover)

    def task_in(self, message):
        return self.tasks.get(body_of(message)) if message["kind"] == "task" else None

    def task_with(self, task_id):
        return next((each for each in self.tasks.values() if each.id == task_id), None)

    def sent(self):
        return [letter for letter in self.letters.values() if letter.id]

    def received(self):
        """Each message that an agent got, once for each agent."""
        return [handovers[0] for handovers in self.handovers.values()]

    def readers(self):
        """By body, the first handover to each agent that got that letter or a copy of it."""
        readers = defaultdict(list)
        for each in self.received():
            readers[each.body].append(each)
        return readers

    def answers(self, *kinds):
        """By the id that they answer, the handovers of such messages."""
        answers = defaultdict(list)
        for each in self.received():
            if each.message["kind"] in kinds:
                answers[each.message["replyTo"]].append(each)
        return answers

    def reloads_in_force(self, node, first, last=math.inf):
        """Each one whose settings the node may have had at some time between these steps."""
        reloads = self.reloads[node]
        ends = [*(each.done for each in reloads[1:]), math.inf]
        spans = zip(reloads, ends, strict=True)
        return [each for each, end in spans if each.asked <= last and end > first]

    def in_force(self, node, first, last=math.inf):
        return [each.settings for each in self.reloads_in_force(node, first, last)]


def body_of(message):
    return message["body"].partition("\n")[0]  # A task's contract follows.


def steps_of(trace):
    return [each["event"] for each in trace["events"]] if trace else []
