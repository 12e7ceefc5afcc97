"""The layout of a plan in the console."""

from node.console.plan_picture import MAX_COLUMNS, MAX_EDGES, MAX_ROWS, draw


def test_a_thousand_that_fan_into_one_keep_a_box_for_those_in_trouble():
    states = dict.fromkeys(range(1, 1001), "done") | {900: "stalled", 1001: "waiting"}
    picture = draw(states, [(1001, each) for each in range(1, 1001)], focus=700)
    *own, others, gather = picture.boxes
    assert (len(own), gather.tasks, len(picture.edges)) == (MAX_ROWS - 1, [1001], MAX_ROWS)
    assert {700, 900} <= {box.tasks[0] for box in own}
    assert others.states == {"done": 1000 - len(own)}


def test_a_long_chain_is_drawn_around_its_first_unfinished_task_or_the_one_that_is_open():
    states = {each: "done" if each < 400 else "waiting" for each in range(1, 1001)}
    order = [(each + 1, each) for each in range(1, 1000)]
    for focus, first in ((0, 399), (20, 19), (1000, 1001 - MAX_COLUMNS)):
        picture = draw(states, order, focus)
        assert [box.tasks[0] for box in picture.boxes] == list(range(first, first + MAX_COLUMNS))
        assert picture.tasks_left_out == 1000 - MAX_COLUMNS


def test_lines_past_the_limit_are_counted():
    order = [(later, earlier) for later in range(21, 41) for earlier in range(1, 21)]
    picture = draw(dict.fromkeys(range(1, 41), "waiting"), order)
    assert (len(picture.edges), picture.edges_left_out) == (MAX_EDGES, 400 - MAX_EDGES)
