"""G9, and that files leave nothing behind. Files go when they are pruned, so most looks at once."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import trio

from envelope.files import attachments
from envelope.sealing import Seal
from tests.simulation.history import body_of

SWEPT_WITHIN = 150  # Seconds: two of the longest pauses between sweeps.
LOOK_EVERY = 2


def check_handed(node, reader, message):
    """It has all the files that were attached, bit for bit, and no others."""
    history = node.history
    letter = history.letters.get(body_of(message))
    found = {each["name"]: _read(each["path"]) for each in message["attachments"]}
    if found != (letter.files if letter else _results_in(history, message)):
        history.breach("G9", node.name, f"{reader} got {message['id']} with other files than sent")
    elif any(
        _synced(node, each["path"]) != found[each["name"]][0] for each in message["attachments"]
    ):
        history.breach("G2", node.name, f"the files of {message['id']} were never synced")
    elif found and not letter:
        history.seen[
            "got files of earlier tasks" if message["kind"] == "task" else "got a result"
        ] += 1
    elif found:
        what = (
            "held files" if reader == "user" else "files of a post" if letter.is_post else "files"
        )
        history.seen[f"got {what}"] += 1


def _results_in(history, message):
    """A task's report has its worker's files unless it says not, and passes them on."""
    facts = message["data"] or {}
    if task := history.task_in(message):
        passed_on = [e for e in task.after if f"its files under {e.id}/" in message["body"]]
        return {f"{e.id}/{name}": file for e in passed_on for name, file in e.result.items()}
    # While it is held, it is still a reply to an attempt.
    task_id, _ = history.attempts.get(message["replyTo"], (message["replyTo"], None))
    task = task_id and history.task_with(task_id)
    if not task:  # A crash may keep its id from its giver until the report has come.
        unnamed = (each for each in history.tasks.values() if not each.id)
        task = next((each for each in unnamed if f" {each.body} (" in message["body"]), None)
    return task.result if task and "status" in facts and "leftOut" not in facts else {}


def check_held(node, messages):
    for message in messages:
        check_handed(node, "user", message)
        for view in node.home.attachments.glob(f"*/*/{message['id']}*"):
            if (agent := view.parent.name) != "user":
                how = f"{agent} can reach the files of {message['id']}, which is held"
                node.history.breach("G9", node.name, how)


@contextmanager
def watching_chunks(history):
    close = Seal.close

    def note_and_close(seal, contents):
        if contents["type"] == "transfer" and contents["says"] == "wanted":
            history.wanted.add(contents["id"])
        if contents["type"] == "chunk":
            is_carried = "sentAt" in contents  # Then its peer may be away, and cannot be asked.
            history.seen["chunk by a carrier" if is_carried else "chunk on a link"] += 1
            if not (is_carried or contents["id"] in history.wanted):
                history.breach("G9", "all", f"a chunk of {contents['id']} left unasked")
        return close(seal, contents)

    with patch.object(Seal, "close", note_and_close):
        yield


def g9_refused_files_stay_at_home(mesh, history):
    for letter in history.sent():
        if not letter.files or letter.node == letter.origin:
            continue
        history.seen[f"files ended {letter.at_sender and letter.at_sender['state']}"] += 1
        if all(
            not each.has(letter.agent) or each.action(letter.agent, letter.kind, True) == "refuse"
            for each in history.in_force(letter.node, letter.step)
        ):
            history.seen["offer refused"] += 1
            if letter.id in history.wanted:
                yield f"{letter.node} asked for the files of {letter.id}, which it must refuse"


async def left_behind(mesh):
    """Once the mail is at rest. This looks inside each node."""
    with trio.move_on_after(SWEPT_WITHIN):
        # All at one moment, since one may prune more while another is waited for.
        while any(any(_leftovers(node)) for node in mesh.nodes.values()):  # noqa: ASYNC110
            await trio.sleep(LOOK_EVERY)
    return [f"{name} {how}" for name, node in mesh.nodes.items() for how in _leftovers(node)]


def _leftovers(node):
    for table in ("transfers", "incoming", "incoming_letters", "incoming_blobs"):
        if node.db.execute(f"SELECT 1 FROM {table}").fetchone():
            yield f"still has rows in {table}"
    for folder in ("incoming", "scratch", "trash"):
        if any((node.home.files / folder).glob("*")):
            yield f"still has something in files/{folder}"
    manifests = node.db.execute("SELECT id, files FROM messages WHERE files NOT NULL").fetchall()
    used = {each.blob for _, manifest in manifests for each in attachments(manifest)}
    stored = {each.name for each in node.home.files.glob("blobs/*")}
    if stored != used:
        yield f"has {len(stored - used)} blobs that no message uses, and lacks {len(used - stored)}"
    views = {each.name.partition("-")[0] for each in node.home.attachments.glob("*/*/*")}
    if views - {message_id for message_id, _ in manifests}:
        yield "has views of mail that is gone"


def _synced(node, path):
    return node.world.synced.get(Path(path).stat().st_ino, b"")


def _read(path):
    if path and Path(path).is_file():
        return Path(path).read_bytes(), os.access(path, os.X_OK)
    return None
