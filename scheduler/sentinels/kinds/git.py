"""Waits for a new commit on a ref."""

from typing import Any

from envelope.ports import NEVER
from meshpost.errors import BadInput
from meshpost.text import quoted
from scheduler.config.section import Section
from scheduler.plain_text import excerpt
from scheduler.sentinels.following import Following
from scheduler.sentinels.probe import RARELY, Evidence, Followed, Probe, ProbeContext, Trigger
from scheduler.sentinels.repository import Repository

POLL = 1  # Seconds between looks, where no file of the ref will tell.
MAX_TIPS = 500  # The newest, whose ancestors are the commits known to be old.


class GitParams(Section):
    repo: str
    ref: str | None = None


class GitProbe(Probe[GitParams]):
    params_type = GitParams
    every = RARELY
    is_event = True

    def __init__(self, params: GitParams, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self._git = Repository(context.scope.resolve(params.repo), context.env)
        self._ref = (params.ref or "").strip() or "HEAD"
        self._judged: str | None = None
        self._files = Following()

    def words(self) -> list[str]:
        return [self._git.shown, self._ref]

    def describe(self) -> str:
        return f"a new commit on {self._ref} in {self._git.shown}"

    async def arm(self, every: float) -> list[str]:
        git, ref = self._git, self._ref
        await git.check()
        refusal = BadInput(f"{quoted(ref)} is not the name of a ref. Name a branch, such as main.")
        if ref.startswith("-") or "\0" in ref:
            raise refusal
        if (await git.run("check-ref-format", "--allow-onelevel", ref)).status != 0:
            raise refusal
        (tip, _), branch = await git.locate(ref), await self._branch()
        if tip.startswith(ref.lower()) and not branch:  # A hash never moves.
            raise refusal
        tips = (await git.ask("rev-list", "--no-walk", "--all", "--reflog")).split()[:MAX_TIPS]
        self.memory.update(tip=tip, branch=branch, old=list(filter(None, {tip, *tips})))
        if tip or ref == "HEAD":
            return []
        return [f"{git.shown} has no {ref} yet. If it should, check the name."]

    async def listen(self, trigger: Trigger) -> None:
        await self._files.run(self.context.files, trigger)

    async def look(self) -> Evidence | None:
        git, ref, start = self._git, self._ref, self.memory["tip"]
        if (tip := await self._tip()) == self._judged:
            return None
        if not tip or tip == start or not await self._is_new(tip):
            self.seen = (
                f"{ref} is at the old commit {tip[:12]}." if tip else f"{ref} has no commit."
            )
            self._judged = tip
            return None
        about = await git.ask("rev-list", "-1", "--format=%an%n%s", tip, "--")
        _, author, subject, *_ = map(excerpt, f"{about}\n\n".split("\n"))
        facts = {"repo": git.shown, "ref": ref, "commit": tip, "previous": start or None}
        return Evidence(
            f"{ref} in {git.shown} has the new commit {tip[:12]}: {subject}",
            facts | {"subject": subject, "author": author},
        )

    async def _is_new(self, tip: str) -> bool:
        old, start = (f"^{each}" for each in self.memory["old"]), self.memory["tip"]
        if await self._git.ask("rev-list", "-1", "--ignore-missing", tip, *old, "--"):
            return True
        # A commit from another branch is new to this one when it is merged by a fast-forward.
        if not start or self.memory["branch"] == "HEAD":
            return False
        is_ahead = (await self._git.run("merge-base", "--is-ancestor", start, tip)).status == 0
        return is_ahead and await self._branch() == self.memory["branch"]

    async def _tip(self) -> str:
        """Also settles what brings the next look."""
        tip, files = await self._git.locate(self._ref)
        self._files.set(Followed(tuple(files), tuple(files[:1])))
        # In a copy that is under way, a ref may come before its commit.
        is_early = not tip and await self._git.ask("rev-parse", "--verify", "--quiet", self._ref)
        self.look_within = POLL if is_early or not files else NEVER
        return tip

    async def _branch(self) -> str:
        return await self._git.ask("rev-parse", "--verify", "-q", "--symbolic-full-name", self._ref)


KIND = GitProbe
