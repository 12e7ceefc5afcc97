"""Faults that are put into tasks on purpose, to show that their checks can fail."""

from unittest.mock import patch

from node.mail import delivery, messages
from node.mail.tasks import hearing, runs, stalls, tasks, wording, working
from node.mail.tasks.queue import TaskQueue


def stalls_never_told():
    return patch.object(stalls, "look", lambda *args: None)


def stall_told_too_soon():
    return patch.object(stalls, "_has_done_file", lambda *args: False)


def waits_for_nothing_named():
    return patch.object(TaskQueue, "waiting_for", lambda *args: "its turn to be sent")


def retry_does_not_wait():
    in_the_way = TaskQueue._in_the_way

    def only_the_current(*args):
        return [each for each in in_the_way(*args) if not each.dropped]

    return patch.object(TaskQueue, "_in_the_way", only_the_current)


def queue_ignores_work_in_hand():
    start_queued = working.start_queued

    def as_if_all_were_free(tx, mail, unfinished, *rest):
        start_queued(tx, mail, [each for each in unfinished if each.state == runs.QUEUED], *rest)

    return patch.object(working, "start_queued", as_if_all_were_free)


def workers_queue_never_moves():
    return patch.object(working, "start_queued", lambda *args: None)


def givers_queue_never_moves():
    return patch.object(TaskQueue, "_free_workers", lambda *args: [])


def order_ignored():
    return patch.object(tasks, "ready", lambda db, _: tasks._select(db, "WHERE state = 'waiting'"))


def cancel_leaves_the_activation():
    return patch.object(working, "_is_on", lambda *args: False)


def end_told_twice():
    hear = hearing.hear

    def and_tell_again(tx, mail, task, attempt, number, notice):
        if notice.kind == "sentinel.matched":
            record = messages.get(tx.db, task.message)
            again = wording.own_notice(record, attempt.worker, "killed", "Again.", tx.now)
            delivery.report(tx, mail, again)
        return hear(tx, mail, task, attempt, number, notice)

    return patch.object(hearing, "hear", and_tell_again)
