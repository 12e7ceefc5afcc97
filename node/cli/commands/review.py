"""`meshpost review`: go through held mail, one key to a decision."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from meshpost import Client
from meshpost.errors import BadInput, CannotStore, MeshpostError, NotFound
from meshpost.protocol.outside import is_outside
from node.cli.attention import attention, doubting
from node.cli.command import Invocation, command
from node.cli.held_mail import NOTHING_HELD
from node.cli.terminal.output import say, short, warn
from node.cli.terminal.review_page import ReviewPage
from node.cli.terminal.review_prompts import ReviewPrompts
from node.cli.terminal.screen import FullScreen, full_screen, is_available
from node.cli.terminal.tables import Item
from node.upkeep.stuck.wording import needs_listed

APPROVED, DENIED, SKIPPED, GONE = "approved", "denied", "skipped", "no longer held"


@command("meshpost review")
def review(cli: Invocation) -> None:
    """Go through held mail, one key to a decision.

    This node's comes first, and then that of each node that it administers.
    a approves, d denies with a reason, s skips, A always accepts that peer, and q quits.
    Space and b page through a long body.
    """
    if cli.json or not is_available():
        raise BadInput(
            "review needs a terminal, and prints no JSON. Use `meshpost held`, then "
            "`meshpost approve ID` or `meshpost deny ID`."
        )
    session = Review()
    try:
        with cli.client() as client, doubting(cli.on):
            goes_on = session.go_through(client, cli.on)
            # Only now, so that a node that does not answer holds up no decision here.
            nodes = attention(client, everywhere=True) if goes_on else []
        for each in nodes[1:]:
            if each["error"]:
                session.unreached[each["node"]] = each["error"]
            elif goes_on and each["totals"].get("held"):
                goes_on = _elsewhere(cli, session, each["node"])
    except BaseException:
        if session.has_begun:
            say(session.summary())
        raise
    nothing = "No mail is held on the nodes that answered." if session.unreached else NOTHING_HELD
    say(session.summary() if session.has_begun else nothing)
    for node, error in session.unreached.items():
        warn(f"Mail may be held on {node}. {error}")
    for each in nodes:
        if rest := needs_listed(each["totals"] | {"held": 0, "unread": 0}):
            say(f"On {each['node']}: {rest}. See `meshpost top`.")


def _elsewhere(cli: Invocation, session: "Review", node: str) -> bool:
    try:
        with Client(agent=cli.agent, home=cli.named_home, on=node) as client, doubting(node):
            return session.go_through(client, node)
    except MeshpostError as error:
        session.unreached[node] = str(error)
        return True


class Review:
    _client: Client  # Of the node whose mail is being decided.

    def __init__(self) -> None:
        self._tally: Counter[str] = Counter()
        self._accepted: list[str] = []
        self._remark = ""  # On the last decision.
        self._where = ""
        self.has_begun = False
        self.unreached: dict[str, str] = {}

    def go_through(self, client: Client, node: str | None) -> bool:
        """The mail of one node. False if the operator quits."""
        if not client.call("held")["items"]:
            return True
        self._client, self._where, self.has_begun = client, f" on {node}" if node else "", True
        with full_screen() as screen:
            return self._run(screen)

    def _run(self, screen: FullScreen) -> bool:
        skipped_before = self._tally[SKIPPED]
        for message in self._queue():
            status, done = self._client.call("status"), self._tally.total()
            left = max(status["counts"]["held"] - self._tally[SKIPPED] + skipped_before, 1)
            node = message["from"].rpartition("@")[2]
            peer = next((p for p in self._client.call("peers") if p["name"] == node), None)
            if peer:
                origin = f"verified{self._where}: {node}'s key {peer['key'][:8]}"
            elif node == status["node"]:
                origin = self._where.strip() or "on this node"
            else:
                origin = "no longer a peer"
            if is_outside(message["from"]):
                origin = f"an outside caller; {origin}"
            page = ReviewPage(message, origin, f"{done + 1:,} of {done + left:,}{self._where}")
            outcome = self._ask(ReviewPrompts(screen, page, self._remark), message, peer)
            if outcome is None:
                return False
            self._tally[outcome] += 1
            self._remark = f"{short(message['id'])} from {message['from']} was {outcome}."
        return True

    def summary(self) -> str:
        tally = ", ".join(f"{number:,} {outcome}" for outcome, number in self._tally.items())
        accepted = (f" New mail from {name} is accepted." for name in self._accepted)
        return f"{tally or 'Nothing was decided'}.{''.join(accepted)}"

    def _queue(self) -> Iterator[Item]:
        """Each held message once, with those that arrive meanwhile."""
        seen: set[tuple[str, str]] = set()
        while True:
            before = len(seen)
            for message in self._client.pages("held"):
                if (name := (message["id"], message["from"])) not in seen:
                    seen.add(name)
                    if self._is_held(message):
                        yield message
            if len(seen) == before:
                return

    def _ask(self, prompts: ReviewPrompts, message: Item, peer: Item | None) -> str | None:
        """None to quit."""
        choices = {"a": "approve", "d": "deny", "s": "skip"}
        if peer and peer["standing"] != "accept":
            choices["A"] = f"always accept {peer['name']}"
        while (key := prompts.choose(choices | {"q": "quit"})) != "q":
            try:
                if key == "s":
                    return SKIPPED
                if key == "d" and (reason := prompts.reason()) is not None:
                    return DENIED if self._decide("deny", message, reason=reason) else GONE
                if key == "a" or (key == "A" and peer and self._accept(prompts, peer["name"])):
                    return APPROVED if self._decide("approve", message) else GONE
            except (BadInput, CannotStore, NotFound) as error:
                prompts.remark = str(error)
        return None

    def _accept(self, prompts: ReviewPrompts, name: str) -> bool:
        question = (
            f"Approve this, and accept new mail from every agent on {name}? "
            "Policy rules still apply, and what is held now stays held."
        )
        if not prompts.confirm(question):
            return False
        self._client.call("peers.set", name=name, standing="accept")
        self._accepted.append(name + self._where.replace(" on ", " to "))
        return True

    def _decide(self, op: str, message: Item, **args: str) -> bool:
        with suppress(NotFound):
            if self._is_held(message):
                self._client.call(op, ids=[message["id"]], **args)
                return True
        return False

    def _is_held(self, message: Item) -> bool:
        try:
            trace = self._client.call("trace", id=message["id"])
        except NotFound:
            return False
        except BadInput:  # Two peers chose one id. Deciding it says so, if both are held.
            held = self._client.pages("held")
            return any((m["id"], m["from"]) == (message["id"], message["from"]) for m in held)
        return bool(trace["state"] == "held" and trace["from"] == message["from"])
