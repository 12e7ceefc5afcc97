"""One activation of an `a2a` agent: its one message goes out, and the answer comes back."""

import asyncio
import json
import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from a2a import types

from meshpost import Client
from meshpost.done_file import OUT
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.records import Json
from node.agents.a2a_runner.answer import Answer
from node.agents.a2a_runner.connection import Connection
from node.agents.a2a_runner.errors import Declined, Fault, Outage
from node.agents.a2a_runner.ledger import Exchange, Ledger
from node.agents.a2a_runner.outside_agent import OutsideAgent
from node.agents.a2a_runner.passing import Passing, Result, settle_doubt
from node.agents.a2a_runner.request import Request
from scheduler.config.a2a_spec import A2aSpec

ASKED = "task.md"  # In the folder of a task that was resumed.
_CANCEL = "task.cancel"
_NOT_PASSED_ON = ("bounce", _CANCEL)
_GOING_ON = ("waiting", "open", "stalled")


class Stopped(Exception):
    """The node is ending this activation."""


class A2aActivation:
    def __init__(self, node: Client) -> None:
        about = node.call("self")
        if not about["activation"] or not about["settings"].get("a2a"):
            raise Refused("Only the node runs this, for an agent with `a2a:` in node.yaml.")
        self._node, self._agent, self._node_name = node, about["agent"], about["node"]
        self._spec = A2aSpec.model_validate(about["settings"]["a2a"])
        self._prompt = about["settings"]["prompt"]
        self._ledger = Ledger.from_memory(self._spec.url, node.call("memory.get")["content"])
        given = json.loads(Path(os.environ["MESHPOST_INPUT"]).read_bytes())
        self._mail: Json = given["signals"][0]["payload"]
        self._terms: Json = self._mail["data"] if self._mail["kind"] == "task" else {}
        self._stop = asyncio.Event()

    async def answer(self) -> str:
        """What is to be printed, which the node sends as the reply."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stop.set)
        try:
            return await self._run()
        except Declined as error:
            self._node.call("bounce", reason=str(error))
            return ""
        except Fault as error:
            raise Fault(f"{error} Then run `meshpost agents retry {self._agent}`.") from None

    async def _run(self) -> str:
        mail, text, exchange = self._mail, self._text(), None
        thread = f"{mail.get('author') or mail['from']} {mail['thread']}"
        if mail["kind"] == _CANCEL and isinstance(facts := mail["data"], dict):
            if facts.get("final"):
                self._ledger.give_up(thread, facts.get("task"))
        elif text is not None:
            exchange = self._ledger.exchange_for(
                mail["id"], thread, self._terms.get("task"), bool(self._terms.get("resume"))
            )
        unwanted = self._close_others(exchange)
        if exchange is None and not unwanted:
            self._save(f"Not passed on: {mail['kind']} {mail['id']}.")
            return ""
        async with Connection(self._spec) as http:
            try:
                agent = await OutsideAgent.find(self._spec, http)
            except Fault as error:
                if exchange:
                    raise
                self._save(f"An outside task will be cancelled later. {error}")
                return ""
            for each in unwanted:
                await self._cancel(agent, each)
            if exchange is None or text is None:
                return ""
            passing = Passing(agent, self._ledger, exchange, self._save)
            if not self._stop.is_set():
                # A stop waits for this while the grace lasts: only its answer names the task.
                result = await passing.send(lambda *opens: self._request(text, *opens))
                if (ended := await self._unless_stopped(passing, result)) is not None:
                    return await self._hand_back(agent, ended, passing.remarks)
            if self._stop.is_set() and self._is_unread(exchange):
                raise Stopped  # It will be delivered again, and the outside task goes on.
            await self._cancel(agent, exchange)
            return ""

    def _text(self) -> str | None:
        """None if it is not for the outside agent. A task's is without the node's instructions."""
        if not self._terms:
            return None if self._mail["kind"] in _NOT_PASSED_ON else self._mail["body"]
        task = self._node.call("tasks.show", id=self._terms["task"])
        is_current = task.get("run") == self._terms["run"] and task["state"] in _GOING_ON
        return task["body"] if is_current else None

    def _request(self, text: str, opens_context: bool, opens_task: bool) -> Request:
        mail, texts, files = self._mail, [text], self._mail["attachments"]
        if opens_task and self._terms.get("resume"):  # An answer alone would mean nothing to it.
            with suppress(OSError):
                texts.insert(0, Path(self._terms["runDir"], ASKED).read_text("utf-8"))
            files = self._files_of_task()
        data = mail["data"] if mail["kind"] == "message" else None
        return Request(mail["from"], [self._prompt * opens_context, *texts], files, data)

    def _files_of_task(self) -> list[Json]:
        files: dict[str, Json] = {}
        for each in self._node.pages("thread", id=self._mail["id"]):
            is_attempt = (each["kind"], each["from"]) == ("task", self._mail["from"])
            if is_attempt and (each["data"] or {}).get("task") == self._terms["task"]:
                files |= {file["name"]: file for file in each["attachments"]}
        return list(files.values())

    async def _unless_stopped(self, passing: Passing, result: Result) -> Result | None:
        """None if the node stops it, or the task's time is up."""
        following = asyncio.create_task(passing.follow(result))
        stopping, seconds = asyncio.create_task(self._stop.wait()), None
        if self._terms:
            seconds = datetime.fromisoformat(self._terms["expiresAt"]).timestamp() - time.time()
        both = (following, stopping)
        await asyncio.wait(both, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for each in both:
            each.cancel()
        await asyncio.gather(*both, return_exceptions=True)
        return None if self._stop.is_set() or following.cancelled() else following.result()

    async def _hand_back(self, agent: OutsideAgent, result: Result, remarks: list[str]) -> str:
        with tempfile.TemporaryDirectory(prefix="meshpost-") as scratch:
            folder = Path(self._terms["runDir"], OUT) if self._terms else Path(scratch)
            shutil.rmtree(folder, ignore_errors=True)  # An outside task always shows all its files.
            folder.mkdir(parents=True, exist_ok=True)
            answer = Answer(folder, agent.fetch)
            answer.remarks += remarks
            await answer.add_all(result)
            text = answer.finish()
            if self._terms:
                asks = isinstance(result, types.Task) and (
                    result.status.state == types.TaskState.TASK_STATE_INPUT_REQUIRED
                )
                self._node.call("done", run=self._terms["run"], report=text, blocked=asks)
                return ""
            return self._reply(text, [str(each) for each in answer.files])

    def _reply(self, text: str, files: list[str]) -> str:
        """Printed where that will do: such a reply is automatic, and so starts no loop."""
        mail = self._mail
        is_own = mail["from"] == f"{self._agent}@{self._node_name}"
        if is_own or (mail["kind"] == "message" and not files):
            return text
        key = f"a2a {mail['id']}"
        try:
            self._node.call("send", replyTo=mail["id"], body=text, attach=files, key=key)
        except (Refused, BadInput) as error:
            if not files:
                raise
            return self._reply(f"{text}\n\n[meshpost: Its files were left out. {error}]", [])
        return ""

    def _close_others(self, own: Exchange | None) -> list[Exchange]:
        """Forgets what is over, and returns those whose outside task nobody waits for any more."""
        unwanted = []
        for each in list(self._ledger.exchanges):
            is_replaced = own and own.task and (each.thread, each.task) == (own.thread, own.task)
            if each is own or (not is_replaced and (each.awaits_answer or self._is_wanted(each))):
                continue
            if (each.outside or each.doubt) and not each.has_ended:
                unwanted.append(each)
            else:
                self._ledger.exchanges.remove(each)
        return unwanted

    def _is_wanted(self, exchange: Exchange) -> bool:
        if exchange.task is None:
            return self._is_unread(exchange)
        try:
            return self._node.call("tasks.show", id=exchange.task)["state"] in _GOING_ON
        except NotFound:
            return False

    def _is_unread(self, exchange: Exchange) -> bool:
        """The node reads a cancelled task's message in its worker's place."""
        try:
            return bool(self._node.call("trace", id=exchange.message)["state"] == "delivered")
        except NotFound:
            return False

    async def _cancel(self, agent: OutsideAgent, exchange: Exchange) -> None:
        note = None
        try:
            await settle_doubt(agent, self._ledger, exchange)
            if exchange.outside and not exchange.has_ended:
                await agent.cancel(exchange.outside)
                note = f"Cancelled the outside task of {exchange.message}."
        except Outage as error:
            self._save(f"The outside task of {exchange.message} will be cancelled later. {error}")
            return
        except Fault as error:
            note = f"The outside task of {exchange.message} could not be cancelled. {error}"
        self._ledger.exchanges.remove(exchange)
        self._save(note)

    def _save(self, note: str | None) -> None:
        self._node.call("step", memory=self._ledger.as_memory(), note=note)
