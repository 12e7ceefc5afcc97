"""Where each task of a plan goes in its picture: in a column after those it waits for. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from node.mail.tasks.lifecycle import BLOCKED, DONE, GIVEN_UP, OPEN, STALLED, WAITING

WIDTH, HEIGHT = 290, 42  # Of a box.
BETWEEN_COLUMNS, BETWEEN_ROWS, MARGIN = 84, 5, 3
MAX_COLUMNS, MAX_ROWS, MAX_EDGES = 6, 24, 300

# Which tasks keep their box, in a column that has too many.
_RANK = {STALLED: 0, BLOCKED: 0, **dict.fromkeys(GIVEN_UP, 1), OPEN: 2, WAITING: 3, DONE: 4}


class Box(NamedTuple):
    x: int
    y: int
    tasks: list[int]  # One, or all those of its column that have no box of their own.
    states: dict[str, int]


class Edge(NamedTuple):
    path: str
    is_met: bool  # All that it comes from is done.


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    states: dict[str, int]  # Of the whole plan.
    tasks_left_out: int
    edges_left_out: int


def draw(states: Mapping[int, str], order: Sequence[tuple[int, int]], focus: int = 0) -> Picture:
    """`order` has pairs of a task and one that it comes after, whose number is always lower."""
    columns = _columns(states, order)
    wanted = {focus} if focus in states else {n for n, state in states.items() if state != DONE}
    first = next((at for at, some in enumerate(columns) if wanted.intersection(some)), len(columns))
    start = max(min(first - 1, len(columns) - MAX_COLUMNS), 0)
    grouped = [_rows(some, states, focus) for some in columns[start : start + MAX_COLUMNS]]
    step, rows = HEIGHT + BETWEEN_ROWS, max(map(len, grouped))
    boxes = [
        Box(
            MARGIN + across * (WIDTH + BETWEEN_COLUMNS),
            MARGIN + down * step + (rows - len(column)) * step // 2,
            some,
            Counter(states[each] for each in some),
        )
        for across, column in enumerate(grouped)
        for down, some in enumerate(column)
    ]
    place = {task: at for at, box in enumerate(boxes) for task in box.tasks}
    pairs = sorted({(place[a], place[b]) for b, a in order if a in place and b in place})
    return Picture(
        boxes[-1].x + WIDTH + MARGIN,
        rows * step - BETWEEN_ROWS + 2 * MARGIN,
        boxes,
        [_edge(boxes[a], boxes[b]) for a, b in pairs[:MAX_EDGES]],
        Counter(sorted(states.values(), key=_RANK.__getitem__)),
        len(states) - len(place),
        max(len(pairs) - MAX_EDGES, 0),
    )


def _columns(states: Mapping[int, str], order: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Each task stands just before the first that needs it, so that few lines pass a column."""
    depth, later = dict.fromkeys(states, 0), defaultdict(list)
    for task, earlier in sorted(order):
        depth[task] = max(depth[task], depth[earlier] + 1)
        later[earlier].append(task)
    for task in sorted(later, reverse=True):
        depth[task] = min(depth[each] for each in later[task]) - 1
    columns: list[list[int]] = [[] for _ in range(max(depth.values()) + 1)]
    for task in sorted(states):
        columns[depth[task]].append(task)
    return columns


def _rows(column: Sequence[int], states: Mapping[int, str], focus: int) -> list[list[int]]:
    if len(column) <= MAX_ROWS:
        return [[each] for each in column]
    ranked = sorted(column, key=lambda each: (each != focus, _RANK[states[each]]))
    return [*([each] for each in sorted(ranked[: MAX_ROWS - 1])), ranked[MAX_ROWS - 1 :]]


def _edge(earlier: Box, later: Box) -> Edge:
    x, y, end_y = earlier.x + WIDTH, earlier.y + HEIGHT // 2, later.y + HEIGHT // 2
    middle = (x + later.x) // 2
    path = f"M{x} {y}C{middle} {y} {middle} {end_y} {later.x - 8} {end_y}h8"
    return Edge(path, set(earlier.states) == {DONE})
