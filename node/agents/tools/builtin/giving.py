"""The tool `task`, which gives tasks, and shows, waits for, cancels, retries and resumes them."""

from collections import Counter

from pydantic import Field

from meshpost.client.giving import MOVING, ids_in
from meshpost.errors import BadInput, NotFound, TimedOut
from meshpost.records import Json
from meshpost.text import quoted
from node.agents.tools import pages
from node.agents.tools.arguments import LONGEST_WAIT, Texts
from node.agents.tools.declaring import BuiltinTool, ToolUser, builtin
from node.agents.tools.reading import Answer
from node.agents.tools.wording import in_quotes, listing, verdict
from scheduler.config import tools

ACTIONS = ["show", "wait", "cancel", "retry", "resume"]
MAX_BODIES = 100  # So that all their ids fit in a result.
WAIT = LONGEST_WAIT - 5  # Seconds. The reports have yet to be fetched.
_NEXT = {"blocked": "Answer with do=resume.", "stalled": "Use do=retry, resume or cancel."}


@builtin("task", tools.TASK)
class Task(BuiltinTool):
    """Give an agent work; its end comes as mail. Or `do` to tasks `ids`."""

    to: str | None = None
    body: str | None = None
    bodies: Texts = None
    priority: str = "P3"
    lifetime: str | None = Field(None, alias="for")
    attach: Texts = None
    repo: str | None = Field(None, description="Git folder; returns a branch")
    ref: str | None = None
    queue: bool = False
    after: Texts = None
    quiet: bool = Field(False, description="No mail if done: watch tasks")
    do: str | None = Field(None, json_schema_extra={"enum": [*ACTIONS]})
    ids: Texts = None

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        action = (self.do or "").strip().lower()
        if not (action or self.ids):
            return await self._give(caller)
        if action not in ACTIONS or not self.ids:
            raise BadInput(
                f"Give `ids`, and as `do`: {', '.join(ACTIONS)}. To give a task, leave out both."
            )
        own = [await _own(caller, each, action == "show") for each in ids_in(self.ids)]
        if action == "wait":
            return await _wait(caller, answer, [each["id"] for each in own])
        if action == "show":
            return _with_notices(caller, answer, own)
        if own[1:]:
            raise BadInput(f"To {action} a task, give one id at a time.")
        return _line(await self._change(caller, action, own[0]["id"]))

    async def _give(self, caller: ToolUser) -> str:
        is_one = self.body is not None and not self.bodies
        if self.to is None or not (is_one or (self.bodies and not self.body)):
            raise BadInput("Give `to`, and either `body` or, for a task each, `bodies`.")
        for each in ids_in(self.after or ()):
            await _own(caller, each)
        terms = self.model_dump(exclude={"to", "body", "bodies", "do", "ids"})
        if is_one:
            sent = await caller.client.task(self.to, self.body or "", **terms)
            return f"{verdict('Task', sent)} {self._how_it_ends}"
        bodies = self.bodies or []
        if len(bodies) > MAX_BODIES:
            raise BadInput(f"Give at most {MAX_BODIES} `bodies` in a call. None was given.")
        ids = await caller.client.task_many(self.to, bodies, **terms)
        return f"Tasks for {self.to}, in order: {' '.join(ids)}\n{self._how_it_ends}"

    @property
    def _how_it_ends(self) -> str:
        if self.quiet:
            return "Only trouble comes as mail. For one mail with all results: `watch`, kind tasks."
        return "Each end comes as mail." if self.bodies else "Its end comes as mail."

    async def _change(self, caller: ToolUser, action: str, task_id: str) -> Json:
        if action == "cancel":
            return await caller.client.cancel_task(task_id)
        if action == "retry":
            return await caller.client.retry_task(task_id, self.to)
        if not (self.body or self.attach):
            raise BadInput("To resume a task, give your answer as `body`.")
        return await caller.client.resume_task(task_id, self.body or "", attach=self.attach)


async def _own(caller: ToolUser, typed: str, or_taken: bool = False) -> Json:
    task = await caller.client.show_task(typed)
    if not (caller.is_own(task["giver"]) or (or_taken and caller.is_own(task["worker"]))):
        raise NotFound(f"You gave no task {quoted(typed)}. `watch` with kind list shows yours.")
    return task


async def _wait(caller: ToolUser, answer: Answer, ids: list[str]) -> str:
    """The notices are handed over as mail is: in pages, and read once the model has them."""
    lease, is_kept = answer.reader.new_lease(), False
    try:
        try:
            ended = await lease.wait_for_tasks(ids, WAIT, ack=False)
        except TimedOut as late:
            going = [each for each in vars(late)["tasks"] if each["state"] != "done"]
            advice = "Wait again, or `watch` with kind tasks and end your turn."
            return f"Not all have ended in {WAIT} s. {advice}\n{_lines(going)}"
        if answer.source.is_subagent or not tools.allows(caller.allowed, tools.RECEIVE):
            return _with_notices(caller, answer, ended)
        tally = Counter(each["state"] for each in ended)
        answer.text = ", ".join(f"{count} {state}" for state, count in tally.items()) + "."
        if not_done := [each for each in ended if each["state"] != "done"]:
            answer.text += f"\n{_lines(not_done)}"
        if notices := [each["notice"] for each in ended if each["notice"]]:
            answer.add_fetched(notices, lease)
            is_kept = True
        return answer.text + ("\nCall `receive` for the rest." if answer.reader.owed else "")
    finally:
        if not is_kept:
            await answer.reader.release(lease)


def _with_notices(caller: ToolUser, answer: Answer, some: list[Json]) -> str:
    notices = [each["notice"] for each in some if each["notice"]]
    text = _lines(some)
    room = max(answer.reader.page * 2 // 3 - pages.size(text), pages.FRAME)
    return f"{text}\n\n{pages.conversation(caller.node, notices, room)}" if notices else text


def _lines(some: list[Json]) -> str:
    return listing([_line(each) for each in some], "Name fewer `ids`.")


def _line(task: Json) -> str:
    line = f"Task {task['id']} for {task['worker']}, {in_quotes(task['title'])}: {task['state']}."
    if task["waitingFor"]:
        line += f" Waiting for: {in_quotes(task['waitingFor'], 200)}."
    elif task["reason"] and task["state"] not in MOVING:
        line += f" Reason: {in_quotes(task['reason'], 300)}."
    return f"{line} {_NEXT.get(task['state'], '')}".rstrip()
