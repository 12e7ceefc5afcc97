"""One held message as `review` shows it: a heading that stays, and a body that scrolls. No I/O."""

import json

from meshpost.text import flattened
from node.cli.terminal.messages import amount_of_files, file_lines, relative
from node.cli.terminal.output import colour_of, escape, escape_lines, short
from node.cli.terminal.spans import Line, Span, width_of, wrapped
from node.cli.terminal.tables import Item

MIN_COLUMNS = 24
MIN_BODY_ROWS = 2
MAX_REASON_ROWS = 3
_LABEL = 6


class ReviewPage:
    def __init__(self, message: Item, origin: str, place: str) -> None:
        """`origin` says how the sender is known, and `place` where in the queue it stands."""
        self.message, self._origin, self._place = message, origin, place
        self._top, self._room = 0, 1
        self._width = 0
        self._body: list[Line] = []
        self.is_legible = False  # As it was last laid out.

    def scroll(self, key: str) -> bool:
        """False if that key does not scroll."""
        page, whole = max(self._room - 1, 1), len(self._body)
        steps = {
            **dict.fromkeys((" ", "page down"), page),
            **dict.fromkeys(("b", "page up"), -page),
            **dict.fromkeys(("j", "down"), 1),
            **dict.fromkeys(("k", "up"), -1),
            **dict.fromkeys(("G", "end"), whole),
            **dict.fromkeys(("g", "home"), -whole),
        }
        self._top = max(0, min(self._top + steps.get(key, 0), whole - self._room))
        return key in steps

    def lines(self, columns: int, rows: int, footer: list[Line]) -> list[Line]:
        heading = self._heading(max(columns, MIN_COLUMNS))
        room = rows - len(heading) - len(footer) - 2
        self.is_legible = columns >= MIN_COLUMNS and room >= MIN_BODY_ROWS
        if not self.is_legible:
            advice = "The window is too small. Enlarge it, or press q."
            return [[Span(part)] for part in wrapped(advice, columns)]
        if columns != self._width:
            self._width, self._body = columns, self._wrap(columns - 2)
        self._room = room
        self.scroll("")
        body = self._body[self._top : self._top + room]
        below = len(self._body) - self._top - len(body)
        return [
            *heading,
            _rule(f"{self._top:,} more above: b" if self._top else "", columns),
            *body,
            _rule(f"{below:,} more below: space" if below else "", columns),
            *footer,
        ]

    def _heading(self, columns: int) -> list[Line]:
        message, priority = self.message, self.message["priority"]
        facts = [
            f"sent {relative(message['createdAt'])}",
            f"expires {relative(message['expiresAt'])}",
        ]
        if message["replyTo"]:
            facts.insert(0, f"answers {short(message['replyTo'])}")
        if message["kind"] != "message":
            facts.insert(0, message["kind"])

        def field(label: str, text: str, style: str | None = None) -> list[Line]:
            return [
                [Span(("" if row else label).ljust(_LABEL), "dim"), Span(part, style)]
                for row, part in enumerate(wrapped(escape(text), columns - _LABEL))
            ]

        sender = field("From", message["from"], "bold")
        beside = [*sender[-1], Span(f"  {self._origin}", "green")]
        if width_of(beside) <= columns:
            sender[-1] = beside
        else:
            sender += field("", self._origin, "green")
        if author := message.get("author"):
            sender += field("By", f"{author}, says {message['vouchedBy']}")
        reason = flattened(message["reason"])
        return [
            [
                Span(f" {self._place} ", "reverse"),
                Span(f" {short(message['id'])} ", "cyan"),
                Span(priority, colour_of(priority)),
                Span(f" {', '.join(facts)}", "dim"),
            ],
            *sender,
            *field("To", message["to"]),
            *(field("Files", amount_of_files(message)) if message.get("attachments") else ()),
            *field("Held", reason, "yellow")[:MAX_REASON_ROWS],
        ]

    def _wrap(self, width: int) -> list[Line]:
        """Every row is marked, so that no body can pass for a heading or a prompt."""
        bar, data = Span("│ ", "dim"), self.message["data"]
        body: list[Line] = [
            (bar, Span(part))
            for line in escape_lines(self.message["body"])
            for part in wrapped(line.expandtabs(4), width)
        ]
        for line in file_lines(self.message):
            body += [(Span("├ ", "dim"), Span(part, "cyan")) for part in wrapped(line, width)]
        if data is not None:
            text = escape(f"data: {json.dumps(data, ensure_ascii=False)}")
            body += [(Span("┆ ", "dim"), Span(part, "cyan")) for part in wrapped(text, width)]
        return body


def menu(choices: dict[str, str], columns: int) -> list[Line]:
    lines: list[list[Span]] = [[]]
    for key, meaning in choices.items():
        entry = [Span(key, "bold"), Span(f" {meaning}")]
        if lines[-1] and width_of([*lines[-1], *entry]) + 3 > columns:
            lines.append([])
        lines[-1] += [Span("   "), *entry] if lines[-1] else entry
    return list(lines)


def _rule(label: str, columns: int) -> Line:
    text = f" {label} " if label else ""
    return [Span("──", "dim"), Span(text, "yellow"), Span("─" * (columns - 2 - len(text)), "dim")]
