"""G11 and the slots: what each job's shim did, against what its listener was told."""

from collections import defaultdict
from itertools import combinations

_OPEN = "SELECT json_extract(spec, '$.name'), slot FROM jobs WHERE ended_at IS NULL"


def g11_started_once_and_one_true_notice(mesh, history):
    notices = defaultdict(list)
    for each in history.received():
        if each.message["kind"] == "job.ended":
            notices[each.message["data"]["name"]].append(each)
    for job in history.jobs.values():
        told = notices[job.name]
        if len(job.starts) > 1:
            yield f"{job.name} was started {len(job.starts)} times"
        if job.starts and job.starts[-1] > job.cancelled:
            yield f"{job.name} was started after it was cancelled"
        if not (job.id or job.starts or told):  # Its runner was ended before it had asked.
            continue
        if [each.address for each in told] != [job.notify]:
            yield f"{job.name} is for {job.notify}, and {[each.address for each in told]} heard"
            continue
        data = told[0].message["data"]
        history.seen[f"job {data['outcome']}" + ("" if job.starts else " before its start")] += 1
        history.seen["job's notice from another node"] += told[0].node != job.node
        if why := _untruth(job, data):
            yield f"{job.name} was reported as {data['outcome']} ({data['reason']}), {why}"


def _untruth(job, data):
    outcome = data["outcome"]
    is_for_a_task = job.owner != "pm" and "Its task was cancelled." in (data["reason"] or "")
    if outcome == "cancelled" and not (job.is_unwanted or is_for_a_task):
        return "which nobody asked for"
    if job.id not in (None, data["job"]):
        return "under another id"
    if not job.starts:
        has_cause = outcome == "cancelled" or (outcome == "failed" and job.could_not_start)
        return None if has_cause else "and was never started"
    status = job.status if job.outcome in ("succeeded", "failed") else None
    truth = job.outcome, status, job.output
    return None if (outcome, data["exitCode"], data["tail"]) == truth else f"and not as {truth}"


def slots_keep_their_order(mesh, history):
    queued = [job for job in history.jobs.values() if job.slot and job.starts]
    for first, second in combinations(queued, 2):
        if (first.node, first.slot) == (second.node, second.slot) and first.accepted <= second.step:
            history.seen["order in a slot compared"] += 1
            if second.starts[0] < first.starts[0]:
                yield f"{second.name} overtook {first.name}"


def overlooked(node):
    """This looks inside. Each open job runs, or waits for one that does."""
    running = node.shims.at_work()
    own = [job for job in node.history.jobs.values() if job.node == node.name]
    for name, slot in node.db.execute(_OPEN).fetchall():
        if not any(job.name == name or (slot and job.slot == slot) for job in running):
            turns = sum(len(job.starts) for job in own if job.slot == slot)  # Short ones count.
            yield "slots", f"{name} is open, and its slot is idle after {turns} jobs"
