"""Where each node and link goes in the picture of the mesh. No I/O.

It is a tree: this node, then its peers, then the peers that are reached through one of those.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from envelope.status import BUSY, FAILED, AgentStatus

MAX_NODES = 40
MAX_ROWS = 6  # Of agents in one box.
WIDTH, HEAD, ROW, FOOT = 250, 58, 24, 12
GAP_ACROSS, GAP_DOWN, MARGIN = 210, 22, 12
INDENT, LABEL, DEPTHS = 40, 36, 24  # In the upright picture.

Peer = Mapping[str, Any]  # As the operation `peers` gives it.


class Box(NamedTuple):
    name: str
    peer: Peer | None  # None for this node.
    agents: Sequence[AgentStatus]
    hidden: int  # Agents that have no row.
    x: int
    y: int
    height: int

    @property
    def middle(self) -> int:
        return self.y + self.height // 2


class Link(NamedTuple):
    peer: Peer
    start: str  # The name of the node that it hangs from.
    path: str
    x: int  # Of its label.
    y: int


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Box]  # This node is last in the wide picture.
    links: list[Link]
    hidden: int


def draw(own: str, peers: Sequence[Peer], agents: Mapping[str, Sequence[AgentStatus]]) -> Picture:
    drawn = peers[:MAX_NODES]
    direct = {peer["name"] for peer in drawn if peer["route"] in ("direct", "ssh")}
    behind: dict[str, list[Peer]] = {}
    for peer in drawn:
        behind.setdefault(peer["route"] if peer["route"] in direct else own, []).append(peer)
    boxes: list[Box] = []
    links: list[Link] = []

    def box_for(name: str, peer: Peer | None, column: int) -> Box:
        theirs = sorted(agents[name], key=lambda each: (each.status != FAILED, each.status != BUSY))
        rows = theirs if len(theirs) <= MAX_ROWS else theirs[: MAX_ROWS - 1]
        height = HEAD + ROW * min(max(len(theirs), 1), MAX_ROWS) + FOOT
        x = MARGIN + column * (WIDTH + GAP_ACROSS)
        return Box(name, peer, rows, len(theirs) - len(rows), x, 0, height)

    def place(box: Box, column: int, top: int) -> tuple[Box, int]:
        """The box, midway down those that hang from it, and where the next may start."""
        children, bottom = [], top
        for peer in behind.pop(box.name, ()):
            child, bottom = place(box_for(peer["name"], peer, column + 1), column + 1, bottom)
            children.append((peer, child))
        bottom = max(bottom, top + box.height + GAP_DOWN)
        box = box._replace(y=(top + bottom - GAP_DOWN - box.height) // 2)
        boxes.append(box)
        links.extend(_link(box, child, peer) for peer, child in children)
        return box, bottom

    _, bottom = place(box_for(own, None, 0), 0, MARGIN)
    width = max(box.x for box in boxes) + WIDTH + MARGIN
    return Picture(width, bottom - GAP_DOWN + MARGIN, boxes, links, len(peers) - len(drawn))


def upright(wide: Picture) -> Picture:
    """The same tree for a phone: each box is indented below the one that it hangs from."""
    by_name = {box.name: box for box in wide.boxes}
    boxes: list[Box] = []
    links: list[Link] = []

    def place(box: Box) -> int:
        boxes.append(box)
        x, foot = box.x + INDENT // 2, box.y + box.height
        bottom = foot
        for link in [each for each in wide.links if each.start == box.name]:
            top = bottom + LABEL + DEPTHS * bool(link.peer["queued"] or link.peer["held"])
            child = by_name[link.peer["name"]]._replace(x=box.x + INDENT, y=top)
            path = f"M{x} {foot}V{top + 12}q0 12 12 12H{child.x}"
            links.append(link._replace(path=path, x=child.x, y=bottom + LABEL - 2))
            bottom = place(child)
        return bottom

    bottom = place(wide.boxes[-1]._replace(y=MARGIN))
    width = max(box.x for box in boxes) + WIDTH + MARGIN
    return Picture(width, bottom + MARGIN, boxes, links, wide.hidden)


def _link(start: Box, end: Box, peer: Peer) -> Link:
    """It bends early, and so runs level under its label."""
    x, y, level = start.x + WIDTH, start.middle, end.middle
    path = f"M{x} {y}C{x + 50} {y} {x + 30} {level} {x + 84} {level}H{end.x}"
    return Link(peer, start.name, path, end.x - 66, level)
