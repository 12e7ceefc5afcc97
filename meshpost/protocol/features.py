"""Features: the names by which a node says what it supports."""

from collections.abc import Iterable

from meshpost.errors import Refused

# A node that lists nothing has these. Never change them: they describe a release.
FIRST_RELEASE = frozenset({"mail", "tasks", "channels", "timers", "sentinels"})
# It lists its features, refuses a letter that needs one that it lacks, and names what it ignores.
FEATURES = "features"
ADMIN = "admin"  # It takes the calls of its admins, and makes its own.
FILES = "files"
JOBS = "jobs"  # It runs jobs, and its work outlives it: `restart` and `down --drain`.
REPO = "task-repo"  # A task can take a commit to it, and bring a branch back.
TASK_CONTROL = "task-control"  # It queues, resumes and cancels tasks.


def why_too_old(node: str, needed: Iterable[str], supported: Iterable[str]) -> str | None:
    if missing := sorted(set(needed).difference(supported)):
        return (
            f"{node} is too old for this: it lacks {', '.join(missing)}. "
            f"Upgrade meshpost on {node}, and restart its node."
        )
    return None


def require(node: str, needed: Iterable[str], supported: Iterable[str]) -> None:
    if why := why_too_old(node, needed, supported):
        raise Refused(why)
