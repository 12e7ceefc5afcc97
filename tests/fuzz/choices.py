"""Turns a fuzzer's bytes into values that are nearly right, so that they pass the first checks."""

import math
import struct

NUMBERS = [0, 1, -1, 2, 255, 1000, 1001, 2**31, 2**36, 2**53, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]
NUMBERS += [0.0, 1e-9, 0.004, 0.5, -0.5, 3650 * 86400.0, 1e11, -1e11, 1e19, 1e308, -1e308, 5e-324]
NUMBERS += [math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "\0", "\n", "\r\n", "\x1b[2J", "\ufeff", "\u202e", "İ", "ß", "\u212a", "²", "٣"]
TEXTS += [*"*#@/.:%_'\"\\-,(){}[]😀", "..", "any:", "default/", "user", "postmaster", "{0}", "%s"]
TEXTS += ["a" * 64, "a" * 65, "9" * 30, "9" * 5000, "é" * 3000, "1e999", "NaN", "\\ud800", "3650d"]


class Choices:
    """Zeros, and the end of the bytes, always choose what is ordinary."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def __bool__(self):
        return self._at < len(self._data)

    def take(self, size):
        self._at += size
        return self._data[self._at - size : self._at]

    def below(self, bound):
        return int.from_bytes(self.take(1 if bound <= 256 else 2)) % bound

    def one_in(self, count):
        return self.below(count) == count - 1

    def pick(self, options):
        return options[self.below(len(options))]

    def recent(self, options):
        return self.pick(options[-12:])

    def text(self):
        return (
            self.take(self.below(12)).decode(errors="replace")
            if self.one_in(3)
            else self.pick(TEXTS)
        )

    def number(self):
        if self.one_in(5):
            return struct.unpack(self.pick(["q", "Q", "d"]), self.take(8).ljust(8, b"\0"))[0]
        return self.pick(NUMBERS)

    def anything(self, depth=0):
        match self.below(5 if depth > 2 else 8):
            case 0:
                return None
            case 1:
                return self.one_in(2)
            case 2:
                return self.number()
            case 3:
                return self.text()
            case 4:
                return self.take(self.pick([0, 1, 8, 32]))
            case 5:
                return [self.anything(depth + 1) for _ in range(self.below(4))]
            case 6:
                return {self.text(): self.anything(depth + 1) for _ in range(self.below(4))}
        nested = []
        for _ in range(self.pick([30, 33, 300])):
            nested = [nested]
        return nested if depth == 0 else []

    def vary(self, good):
        """A copy of a map with none to two of its parts changed, at any depth."""
        for _ in range(self.pick([0, 1, 1, 1, 2])):
            good = self._changed(good) if good else good
        return good

    def odd(self, good):
        """Most often another value of the same type, since a wrong type is refused at once."""
        if self.one_in(6):
            return self.anything()
        match good:
            case bool():
                return not good
            case int():
                number = self.number()
                return number if isinstance(number, int) else self.pick(NUMBERS[:14])
            case float():
                return self.number()
            case str() | bytes():
                start = self.below(len(good) + 1)
                new = self.text() if isinstance(good, str) else self.take(self.below(4))
                spliced = good[:start] + new + good[start + self.below(4) :]
                return self.pick([spliced, spliced, new, good.upper(), good[:start]])
            case list() if good and self.one_in(4):
                return good * self.pick([0, 2, 50])
            case list() | dict() if good:
                return self._changed(good)
        return self.anything()

    def _changed(self, whole):
        copy = whole.copy()
        place = self.pick(list(whole) if isinstance(whole, dict) else range(len(whole)))
        copy[place] = self.odd(whole[place])
        return copy
