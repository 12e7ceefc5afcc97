"""What senders were promised and readers were handed in an ordeal, and whether the two agree."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Letter(NamedTuple):
    sender: str
    to: str
    priority: str
    body: str  # It starts with a number, which rises with each letter of its sender.

    @property
    def number(self):
        return int(self.body.split()[0])


@dataclass
class Ledger:
    promised: list = field(default_factory=list)  # (id, letter) for each id that was returned.
    doubtful: list = field(default_factory=list)  # Batches whose call broke before its answer.
    handed: list = field(default_factory=list)  # (id, letter, redelivered, was acked before).
    stored: list = field(default_factory=list)  # (id, letter), in each receiver's order.

    def first_sights(self):
        return list({each[0]: each[:2] for each in self.handed}.values())

    def repeats(self):
        seen, again = set(), []
        for message_id, _, redelivered, _ in self.handed:
            if message_id in seen:
                again.append((message_id, redelivered))
            seen.add(message_id)
        return again

    def breaches(self):
        """Each broken promise, with its cases."""
        read, stored = self.first_sights(), self.stored
        copies = Counter(letter for _, letter in stored)
        sent = {letter for _, letter in self.promised}.union(*self.doubtful)
        found = {
            "never stored": set(self.promised) - set(stored),
            "never read": set(stored) - set(read),
            "stored twice": [letter for letter, count in copies.items() if count > 1],
            "never sent": {each[1] for each in stored + self.handed} - sent,
            "part of a batch": [b for b in self.doubtful if len({e in copies for e in b}) > 1],
            "stored out of order": _overtaken(stored),
            "read out of order": _overtaken(read),
            "a repeat not marked": [each for each, marked in self.repeats() if not marked],
            "handed over after its ack": [each[0] for each in self.handed if each[3]],
        }
        return {name: list(cases) for name, cases in found.items() if cases}


def _overtaken(arrivals):
    last, late = defaultdict(int), []
    for message_id, letter in arrivals:
        lane = letter[:3]
        if letter.number < last[lane]:
            late.append(message_id)
        last[lane] = max(last[lane], letter.number)
    return late


@dataclass
class WorkLedger:
    """Each message with files, task and job must bring one message, which has the right files."""

    due: dict = field(default_factory=dict)  # By (kind, id): the hash of each file, by its name.
    came: dict = field(default_factory=dict)  # By a message's id: (kind, id), is well, its hashes.
    starts: list = field(default_factory=list)  # The name of a job or a task, for each start.

    def sizes(self):
        kinds = Counter(kind for kind, _ in self.due)
        return {"messages with files": kinds["files"], "tasks": kinds["task"], "jobs": kinds["job"]}

    def breaches(self):
        came = self.came.values()
        told = Counter(about for about, _, _ in came)
        found = {
            "never came": self.due.keys() - told.keys(),
            "never asked for": told.keys() - self.due.keys(),
            "told twice": [about for about, count in told.items() if count > 1],
            "failed": [about for about, is_well, _ in came if not is_well],
            "wrong files": [about for about, _, got in came if got != self.due.get(about, got)],
            "started twice": [name for name, count in Counter(self.starts).items() if count > 1],
        }
        return {name: list(cases) for name, cases in found.items() if cases}
