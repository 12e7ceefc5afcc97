"""Each check fails when the product breaks its guarantee or rule."""

import pytest

from tests.simulation import job_sabotage, sabotage, task_sabotage
from tests.simulation.layout import Shape
from tests.simulation.scenario import simulate

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # A search may be long.

RESTLESS = (sabotage.ack_before_commit, sabotage.turn_lost_to_a_signal)  # Mail may stay for good.
RESTLESS += (job_sabotage.freed_slot_overlooked,)
# Where to start, for those that few seeds show. A change may move them, which only costs time.
LIKELY = {
    sabotage.leaving_does_nothing: 42,
    sabotage.unread_mail_pruned: 64,
    sabotage.ack_before_commit: 18,
    sabotage.turn_lost_to_a_signal: 28,
    job_sabotage.lost_job_started_again: 50,
    job_sabotage.task_does_not_wait_for_a_job: 203,
    task_sabotage.cancel_leaves_the_activation: 27,
    task_sabotage.waits_for_nothing_named: 103,
    task_sabotage.retry_does_not_wait: 31,
}


def caught_by(check, fault, prunes, is_a_team=False):
    """A search, so that it outlives changes to what each seed does. It mostly ends at once."""
    seeds = sorted(range(400), key=lambda seed: seed != LIKELY.get(fault))
    smallest = (seed for seed in seeds if Shape.of(seed) == Shape(3, prunes, is_a_team))
    with fault():
        for result in (simulate(seed, seconds=60) for seed in smallest):
            # What is still on its way looks lost, so a run that was cut short shows nothing.
            if check in result.broken and (fault in RESTLESS or "settling" not in result.broken):
                return result
    return None


@pytest.mark.parametrize(
    ("fault", "guarantee"),
    [
        (sabotage.no_bounces, "G1"),
        (sabotage.ack_before_commit, "G2"),
        (sabotage.no_check_for_repeats, "G3"),
        (sabotage.unmarked_repeats, "G3"),
        (sabotage.newest_first, "G4"),
        (sabotage.nothing_held, "G5"),
        (sabotage.no_sealing, "G6"),
        (sabotage.second_activation, "G7"),
        (sabotage.second_notice, "G8"),
        (sabotage.turn_lost_to_a_signal, "waking"),
        (sabotage.interrupted_question_dropped, "answers"),
        (sabotage.last_member_skipped, "G1"),
        (sabotage.leaving_does_nothing, "G6"),
        (sabotage.silent_removal, "channels"),
        (sabotage.wrong_role, "roles"),
        (sabotage.old_policy_kept, "G5"),
        (sabotage.old_agents_kept, "reloads"),
        (sabotage.letter_ahead_of_its_files, "G9"),
        (sabotage.chunks_never_synced, "G2"),
        (sabotage.hashes_never_checked, "G9"),
        (sabotage.view_made_for_held_mail, "G9"),
        (sabotage.chunks_sent_unasked, "G9"),
        (sabotage.offers_never_refused, "G9"),
        (sabotage.text_passes_files, "G4"),
        (sabotage.partial_files_kept, "leftovers"),
        (sabotage.transfers_never_ended, "leftovers"),
        (job_sabotage.lost_job_started_again, "G11"),
        (job_sabotage.jobs_lost_with_their_node, "G11"),
        (job_sabotage.slots_ignored, "slots"),
        (job_sabotage.freed_slot_overlooked, "slots"),
    ],
)
def test_a_fault_is_caught_by_the_check_for_its_guarantee(fault, guarantee):
    caught = caught_by(guarantee, fault, prunes=False)
    assert caught, f"no seed shows {fault.__name__}"
    assert f"-m tests.simulation --replay {caught.seed}" in caught.report()


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (sabotage.unread_mail_pruned, "G1"),
        (sabotage.signals_never_pruned, "pruning"),
        (sabotage.blobs_never_pruned, "leftovers"),
    ],
)
def test_a_fault_in_pruning_is_caught(fault, check):
    assert caught_by(check, fault, prunes=True), f"no seed shows {fault.__name__}"


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (task_sabotage.stalls_never_told, "G10"),
        (task_sabotage.stall_told_too_soon, "G10"),
        (task_sabotage.waits_for_nothing_named, "G10"),
        (task_sabotage.retry_does_not_wait, "once"),
        (task_sabotage.queue_ignores_work_in_hand, "queue"),
        (task_sabotage.workers_queue_never_moves, "idle"),
        (task_sabotage.givers_queue_never_moves, "idle"),
        (task_sabotage.order_ignored, "after"),
        (task_sabotage.cancel_leaves_the_activation, "cancel"),
        (task_sabotage.end_told_twice, "ends"),
        (job_sabotage.task_does_not_wait_for_a_job, "G10"),
    ],
)
def test_a_fault_in_tasks_is_caught(fault, check):
    assert caught_by(check, fault, prunes=False, is_a_team=True), f"no seed shows {fault.__name__}"
