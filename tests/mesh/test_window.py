import itertools

import pytest

from envelope.letter import LATER, Receipt
from envelope.ports import NEVER
from mesh.delivery.window import ENVELOPE_MESSAGES, WINDOW_MESSAGES, Waiting, Window
from meshpost.units import MIB


class Route:
    """A queue and its window. A message's id is its number."""

    def __init__(self):
        self.window, self.queue, self.follows = Window(), {}, {}
        self._numbers = itertools.count(1)

    def add(self, count=1, to="a", priority=2, size=1, sender="user"):
        numbers = list(itertools.islice(self._numbers, count))
        self.queue |= {n: Waiting(n, sender, to, priority, size) for n in numbers}
        return numbers

    def envelope(self):
        choice = self.window.choose(
            lambda priority, after: (
                m for m in self.queue.values() if m.priority == priority and m.number > after
            )
        )
        numbers = [each.number for each in choice.messages]
        self.follows |= zip(numbers, self.window.sent(choice, numbers), strict=True)
        return numbers

    def drain(self):
        return [number for numbers in iter(self.envelope, []) for number in numbers]

    def answer(self, number, says="delivered", now=0):
        self.window.answered(Receipt(number, says), now, jitter=1)
        if says != LATER:
            del self.queue[number]


@pytest.fixture
def route():
    return Route()


def test_the_most_urgent_leaves_first_and_then_the_oldest(route):
    low, high, middle = route.add(2, priority=3), route.add(2, priority=0), route.add(2)
    assert route.drain() == high + middle + low


def test_a_full_window_opens_by_one_for_each_verdict(route):
    numbers = route.add(1000)
    assert route.envelope() == numbers[:ENVELOPE_MESSAGES]
    assert route.drain() == numbers[ENVELOPE_MESSAGES:WINDOW_MESSAGES]
    route.answer(1)
    assert route.drain() == [numbers[WINDOW_MESSAGES]]


def test_large_messages_fill_the_window_by_their_bytes(route):
    route.add(10, size=MIB)
    assert list(iter(route.envelope, [])) == [[1], [2], [3], [4]]


def test_a_message_larger_than_the_window_leaves_alone(route):
    route.add(2, size=8 * MIB)
    assert route.drain() == [1]


def test_only_p0_passes_a_full_window_and_it_is_bounded_too(route):
    route.add(1000)
    route.drain()
    route.add(priority=1)
    urgent = route.add(1000, priority=0)
    assert route.drain() == urgent[:WINDOW_MESSAGES]


def test_a_message_names_the_unacked_one_before_it_in_its_lane(route):
    route.add(2), route.add(to="b"), route.add(sender="other"), route.add(priority=1)
    route.drain()
    route.answer(1), route.answer(2), route.add()
    route.drain()
    assert route.follows == {1: None, 2: 1, 3: None, 4: None, 5: None, 6: None}


def test_later_holds_back_one_recipient_and_resends_from_its_first(route):
    route.add(2), route.add(to="b")
    route.drain()
    route.answer(1, LATER)
    route.add(), route.add(to="b")
    assert route.drain() == [5]
    route.window.resume(0.49)
    assert route.drain() == []
    route.window.resume(0.5)
    assert route.drain() == [1, 2, 4]
    assert route.window.next_retry == NEVER


def test_the_pause_doubles_once_a_round_up_to_its_cap_and_success_resets_it(route):
    def round_of_laters():
        for number in route.drain():
            route.answer(number, LATER)
        pause = route.window.next_retry
        route.window.resume(pause)
        return pause

    route.add(50)
    assert [round_of_laters() for _ in range(8)] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    for number in route.drain():
        route.answer(number)
    route.add()
    assert round_of_laters() == 0.5


def test_a_verdict_on_nothing_in_flight_changes_nothing(route):
    route.window.answered(Receipt("unknown", LATER), 0, 1)
    assert route.window.next_retry == NEVER
