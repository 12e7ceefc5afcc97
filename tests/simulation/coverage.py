"""What must have happened in a set of seeds for its clean result to mean anything."""

from tests.simulation.fragile import FUSES

FAULTS = (
    *FUSES,
    *("crash between commits", "link cut", "link stalled", "link stalled one way", "partition"),
    *("slow links", "clock set forward", "clock set back", "disk nearly full"),
    *("full disk at a commit", "full disk within a commit"),
    *("reader died", "reader left a lease to run out"),
    *("runner failed", "runner hung", "leftover runner ended", "shown as interrupted"),
    *("runner collected by a later node", "runner lost to a reboot"),
    *("approve", "deny", "cancel by pm", "cancel by user", "mail from an unpaired node"),
    *("full disk under a chunk", "unsynced bytes lost"),
)
CHANGES = (
    *(f"reload: {what}" for what in ("policy", "slots", "quotas", "input", "reply", "role")),
    *(f"reload: {what}" for what in ("runner", "agent added", "agent removed")),
    *("reload: channel removed", "agent stopped", "agent started", "signal"),
    *("join: member", "join: held", "join: queued", "join: refused"),
    *("member left", "member removed", "days passed"),
)
OUTCOMES = (
    *(f"{count} nodes" for count in range(3, 8)),
    *(f"ended {state}" for state in ("read", "refused", "expired", "cancelled", "failed")),
    *(f"got sentinel.{state}" for state in ("matched", "exhausted", "killed")),
    *("got message", "got task", "got bounce", "redelivered", "order compared"),
    *("by a relay", "by a faulty carrier", "put off", "not confirmed"),
    *("copy owed", "copy lost", "order of posts compared", "got channel.dropped"),
    *("role chose here", "role chose a peer", "held by a reloaded rule", "question answered"),
    *("got signal", "signal outdated by a reload"),
    *("body pruned", "record pruned", "sentinel pruned"),
    *("got files", "got held files", "got files of a post", "offer refused"),
    *("chunk on a link", "chunk by a carrier"),
    *(f"files ended {state}" for state in ("read", "refused", "expired", "cancelled")),
    *(f"queued for {whom}" for whom in ("a role", "a role on a node", "an agent")),
    *(f"task is {state}" for state in ("stalled", "done", "blocked", "cancelled", "exhausted")),
    *(f"task left {state}" for state in ("waiting", "open", "stalled", "cancelled")),
    *("task cancel", "task retry", "task resume", "task after others", "quiet task done"),
    *("got a result", "got files of earlier tasks", "activation stopped for a cancel"),
    *(f"job {how}" for how in ("succeeded", "failed", "timeout", "cancelled", "lost")),
    *("job run by a user", "job run by a runner", "job cancelled before its start"),
    *("job outlived its node", "job ended while its node was down", "order in a slot compared"),
    *("job's notice from another node", "task's worker has a job"),
)


def missing(seen):
    return [what for what in FAULTS + CHANGES + OUTCOMES if not seen[what]]
