"""The protocol's operations for one exposed agent. The SDK's routes call them, in both bindings."""

from collections.abc import AsyncGenerator
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as wire
from a2a.utils import errors as spec
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_page_size

from envelope.address import whole_address
from envelope.message import Draft
from envelope.ports import NEVER, Transaction
from meshpost.units import MIB
from node.a2a import errors, incoming
from node.a2a.access import Access
from node.a2a.outgoing import INLINE, STATES, TaskView
from node.mail import sending
from node.mail.a2a import callers, following, records, requests, states
from node.mail.a2a.records import Filter, OutsideTask
from node.mail.a2a.requests import Request
from node.mail.context import MailContext
from node.store.writer import Writer

PAGE_BYTES = 8 * MIB  # A page of tasks ends once it has this much.

_NO_PUSH = "This gateway sends no push notifications. Subscribe to the task, or poll it."


class AgentOperations(RequestHandler):
    def __init__(self, store: Writer, mail: MailContext, agent: str, url: str) -> None:
        self._store, self._mail, self._agent, self._url = store, mail, agent, url

    @validate_request_params
    async def on_message_send(
        self, params: wire.SendMessageRequest, context: ServerCallContext
    ) -> wire.Task | wire.Message:
        access, waits = _access(context), not params.configuration.return_immediately
        history = _history_length(params.configuration)
        with errors.translated():
            task = await self._take(access, params, waits)
            while waits and task.state in states.MOVING:
                task = await self._next(access, task)
            view = self._view(task)
            return view.direct_answer() or view.whole(history)

    @validate_request_params
    async def on_message_send_stream(
        self, params: wire.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        access, history = _access(context), _history_length(params.configuration)
        with errors.translated():
            task = await self._take(access, params, waits=True)
            yield self._view(task).whole(history)
            while task.state in states.MOVING:
                for event in self._events(task := await self._next(access, task)):
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: wire.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        access = _access(context)
        with errors.translated():
            task = await self._store.run(lambda tx: self._own(tx, access, params.id))
            if task.state not in states.OPEN:
                raise spec.UnsupportedOperationError(
                    f"That task has ended as {task.state}. Get it."
                )
            access.start_waiting()
            yield self._view(task).whole(None)
            while True:  # One that waits for its caller already is followed through the answer.
                for event in self._events(task := await self._next(access, task)):
                    yield event
                if task.state not in states.MOVING:
                    return

    @validate_request_params
    async def on_get_task(
        self, params: wire.GetTaskRequest, context: ServerCallContext
    ) -> wire.Task:
        history = _history_length(params)
        with errors.translated():
            task = await self._store.run(lambda tx: self._own(tx, _access(context), params.id))
            return self._view(task).whole(history)

    @validate_request_params
    async def on_cancel_task(
        self, params: wire.CancelTaskRequest, context: ServerCallContext
    ) -> wire.Task:
        def cancel(tx: Transaction) -> OutsideTask:
            return requests.cancel(tx, self._mail, self._own(tx, _access(context), params.id))

        with errors.translated(spec.TaskNotCancelableError):
            return self._view(await self._store.run(cancel)).whole(None)

    async def on_list_tasks(
        self, params: wire.ListTasksRequest, context: ServerCallContext
    ) -> wire.ListTasksResponse:
        most = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(most)
        history, before = _history_length(params), _place_in(params.page_token)
        names = {number: name for name, number in STATES.items()}
        state = names.get(params.status, "unused") if params.status else None
        since = params.status_timestamp_after.ToNanoseconds() / 1e9

        def read(tx: Transaction) -> tuple[list[OutsideTask], int]:
            caller = _access(context).caller(tx.db, self._agent).name
            cutoff = requests.cutoff(self._mail, tx.now)
            wanted = Filter(caller, cutoff, self._agent, params.context_id or None, state, since)
            return records.page(tx.db, wanted, before, most + 1), records.count(tx.db, wanted)

        with errors.translated():
            found, total = await self._store.run(read)
            page, size = wire.ListTasksResponse(page_size=most, total_size=total), 0
            for task in found[:most]:
                page.tasks.append(self._view(task, 0).whole(history, params.include_artifacts))
                if (size := size + page.tasks[-1].ByteSize()) > PAGE_BYTES:
                    break
            if len(page.tasks) < len(found):
                page.next_page_token = f"{task.changed_at!r}_{task.message}"
            return page

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise spec.PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(
        self, params: wire.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> NoReturn:
        raise spec.UnsupportedOperationError("This agent has only its public card.")

    async def _take(
        self, access: Access, params: wire.SendMessageRequest, waits: bool
    ) -> OutsideTask:
        """A request that is sent again, as after a lost answer, gets the task that it had."""
        message, mail, agent = params.message, self._mail, self._agent
        if params.configuration.HasField("task_push_notification_config"):
            raise spec.PushNotificationNotSupportedError(_NO_PUSH)
        body, files = incoming.contents_of(message, mail.limits.body)
        sender = access.caller(self._store.db, agent)
        digest = incoming.digest_of(message, sender.name, agent)
        if files:
            draft = Draft(sender.address, whole_address(*agent.split("@")), "")
            with errors.translated(spec.ContentTypeNotSupportedError):
                sending.check_takes_files(self._store.db, mail, draft)
        if waits:
            access.start_waiting()

        def take(tx: Transaction) -> OutsideTask:
            caller = access.caller(tx.db, agent)
            request = Request(body, manifest, message.message_id, digest)
            if before := records.by_digest(tx.db, digest, requests.cutoff(mail, tx.now)):
                return following.refresh(tx, mail, before)
            if not message.task_id:
                return requests.begin(tx, mail, caller, agent, message.context_id, request)
            task = self._own(tx, access, message.task_id)
            if message.context_id not in ("", task.context):
                raise spec.InvalidParamsError("That task has another contextId. Leave it out.")
            return requests.go_on(tx, mail, caller, task, request)

        async with incoming.stored(mail.copier, files) as manifest:
            return await self._store.run(take)

    def _own(self, tx: Transaction, access: Access, task_id: str) -> OutsideTask:
        task = access.task(tx.db, self._agent, task_id, requests.cutoff(self._mail, tx.now))
        return following.refresh(tx, self._mail, task)

    async def _next(self, access: Access, seen: OutsideTask) -> OutsideTask:
        """The task, once its status is another."""

        def changed(tx: Transaction) -> OutsideTask | None:
            task = access.task(tx.db, self._agent, seen.id, -NEVER)
            return None if task.status == seen.status else task

        return await self._store.until([records.topic(seen.message), callers.ACCESS], changed)

    def _events(self, task: OutsideTask) -> list[Event]:
        view = self._view(task)
        artifacts = [
            wire.TaskArtifactUpdateEvent(
                task_id=task.id, context_id=task.context, artifact=each, last_chunk=True
            )
            for each in view.artifacts()
        ]
        status = wire.TaskStatusUpdateEvent(
            task_id=task.id, context_id=task.context, status=view.status()
        )
        return [*artifacts, status]

    def _view(self, task: OutsideTask, inline: int = INLINE) -> TaskView:
        return TaskView(self._store.db, self._mail.blobs, self._url, task, inline)


def _access(context: ServerCallContext) -> Access:
    access: Access = context.state["auth"]
    return access


def _history_length(
    asked: wire.SendMessageConfiguration | wire.GetTaskRequest | wire.ListTasksRequest,
) -> int | None:
    if asked.history_length < 0:
        raise spec.InvalidParamsError("historyLength cannot be negative.")
    return asked.history_length if asked.HasField("history_length") else None


def _place_in(token: str) -> tuple[float, int]:
    at, _, number = token.partition("_")
    try:
        return (float(at), int(number[:18])) if token else (NEVER, 0)
    except ValueError:
        raise spec.InvalidParamsError("That is no pageToken of this gateway's.") from None
