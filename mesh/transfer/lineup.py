"""Where each of a peer's messages with files stands on one route. Rules only: no I/O.

A message waits, is then an active upload, and is across once its letter may go. If that letter is
put off it waits again, since its files may be what is missing.
"""

from collections import Counter
from collections.abc import Sequence

from mesh.delivery.window import Lane, Waiting
from mesh.transfer.uploads import Upload
from meshpost.units import MIB

# Uploads at once. Each lane's first has more room, so that no lane can shut the others out.
IN_A_LANE, IN_ALL, LANES = 16, 64, 256
MANIFEST_BYTES = 4 * MIB  # Of those messages themselves, but for each lane's first.


class Lineup:
    def __init__(self) -> None:
        self.waiting: set[int] = set()  # The numbers of all, whatever their stage.
        self.active: dict[int, Upload] = {}
        self.across: dict[int, int] = {}  # With the bytes that a carrier still has of each.
        self._lanes: dict[Lane, list[Waiting]] = {}
        self._before: dict[int, int] = {}
        self._numbers: dict[str, int] = {}  # By id, of those that are across.
        self._deferrals: dict[int, int] = {}  # Of letters.

    def follow(self, queue: Sequence[Waiting]) -> list[Upload]:
        """`queue` is by priority, and then oldest first. Returns the uploads that have ended."""
        self.waiting = waiting = {row.number for row in queue}
        self._lanes, self._before = {}, {}
        for row in queue:
            if lane := self._lanes.setdefault(row.lane, []):
                self._before[row.number] = lane[-1].number
            lane.append(row)
        self.across = {n: left for n, left in self.across.items() if n in waiting}
        self._numbers = {each: n for each, n in self._numbers.items() if n in waiting}
        self._deferrals = {n: count for n, count in self._deferrals.items() if n in waiting}
        return [self.active.pop(number) for number in sorted(self.active.keys() - waiting)]

    def before(self, number: int) -> int | None:
        """The last earlier one in its lane."""
        return self._before.get(number)

    def in_order(self) -> list[Upload]:
        return sorted(self.active.values(), key=lambda each: (each.row.priority, each.row.number))

    def to_start(self) -> list[Waiting]:
        """Those that there is room for, with each lane in its order."""
        lanes = Counter(each.row.lane for each in self.active.values())
        count, size = len(self.active), sum(each.row.size for each in self.active.values())
        chosen: list[Waiting] = []
        for lane, rows in self._lanes.items():
            for at, row in enumerate(row for row in rows if row.number not in self.across):
                if row.number in self.active:
                    continue
                fits = count < IN_ALL and size + row.size <= MANIFEST_BYTES
                # One that has come back always starts, since those behind it wait for it.
                may_lead = not at and (lanes[lane] or count < LANES)
                if not (may_lead or (fits and lanes[lane] < IN_A_LANE)):
                    break
                chosen.append(row)
                lanes[lane], count, size = lanes[lane] + 1, count + 1, size + row.size
        return chosen

    def start(self, upload: Upload) -> int:
        """Returns how often its letter has been put off."""
        self.active[upload.row.number] = upload
        return self._deferrals.get(upload.row.number, 0)

    def let_go(self, upload: Upload, with_carrier: int) -> None:
        del self.active[number := upload.row.number]
        self.across[number], self._numbers[upload.transfer.id] = with_carrier, number

    def take_back(self, message_id: str) -> bool:
        """Its letter was put off. False if it was not across."""
        if (number := self._numbers.pop(message_id, None)) is None:
            return False
        del self.across[number]
        self._deferrals[number] = self._deferrals.get(number, 0) + 1
        return True
