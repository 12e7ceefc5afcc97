"""Days pass, so that pruning removes whole records too. This looks inside each node's database."""

from meshpost.units import DAY
from node.store import database
from node.upkeep import pruner

SKIPPED = 8 * DAY  # More than the lifetime of mail.
NEWEST = 2  # The last message, and that of the last signal, stay: numbers go on from them.
PASSES = 12  # Seconds in which a node with a short retention prunes at least twice.

_HANGING_ON_MESSAGES = ("mailbox", "outbox", "signals", "send_keys", "overruled", "channel_copies")


def pass_days(mesh):
    for node in mesh.nodes.values():
        node.clock_offset += SKIPPED
    believe_the_clocks(mesh)
    mesh.history.note("all", "days passed")


def believe_the_clocks(mesh):
    """As if each node had been running until now, since pruning does not believe a jump."""
    for node in mesh.nodes.values():
        database.set_setting(node.db.real, pruner._TRUSTED, repr(node.now()))


def left_behind(mesh, letters):
    """`letters` were finished before the days passed."""
    for node in map(mesh.nodes.get, mesh.pruners):
        ids = {each for (each,) in node.db.execute("SELECT id FROM messages")}
        own = [each.id for each in letters if node.name in (each.origin, each.node)]
        kept = [each for each in own if each in ids]
        mesh.history.seen["record pruned"] += len(own) - len(kept)
        if len(kept) > NEWEST:
            yield f"{node.name} never pruned {', '.join(kept)}"
        for table in _HANGING_ON_MESSAGES:
            query = f"SELECT 1 FROM {table} WHERE message NOT IN (SELECT number FROM messages)"
            if node.db.execute(query).fetchone():
                yield f"{node.name} has rows in {table} for a message that it has pruned"


def count_emptied(mesh):
    query = "SELECT count(*) FROM messages JOIN send_keys ON message = number WHERE body = ''"
    for name in mesh.pruners:
        mesh.history.seen["body pruned"] += mesh.nodes[name].db.execute(query).fetchone()[0]
