"""An outside agent's card and calls, through the SDK, with each error as one of ours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import httpx
from a2a import types
from a2a.client.card_resolver import parse_agent_card
from a2a.client.errors import A2AClientError
from a2a.client.transports.base import ClientTransport
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.utils import errors as a2a_errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import ParseError

from node.agents.a2a_runner.connection import Connection
from node.agents.a2a_runner.errors import Declined, Fault, Missing, Outage, its_words
from scheduler.config.a2a_spec import A2aSpec

SEARCHED = 20  # Of its latest tasks, for a message whose answer was lost.
MAX_ID = 1_000  # Characters of a task's or a context's id.

_BINDINGS = {"JSONRPC": JsonRpcTransport, "HTTP+JSON": RestTransport}
_UNFIT = (a2a_errors.InvalidParamsError, a2a_errors.ContentTypeNotSupportedError)


class OutsideAgent:
    def __init__(
        self, spec: A2aSpec, http: Connection, transport: ClientTransport, tenant: str
    ) -> None:
        self.url, self.patience = spec.url, spec.request_timeout_ms / 1000
        self._http, self._transport, self._tenant = http, transport, tenant

    @classmethod
    async def find(cls, spec: A2aSpec, http: Connection) -> Self:
        with _understood(spec.url):
            card = await _card(spec.url, http)
        spoken = [
            each
            for each in card.supported_interfaces
            if each.protocol_binding in _BINDINGS
            and each.protocol_version.partition(".")[0] in ("1", "")
        ]
        if not spoken:
            offered = (
                f"{e.protocol_binding} {e.protocol_version}" for e in card.supported_interfaces
            )
            raise Fault(
                f"{spec.url} offers {its_words(', '.join(offered) or 'nothing')}, and meshpost "
                "speaks A2A 1.0 by JSON-RPC or HTTP+JSON. Check the URL, or have it upgraded."
            )
        # The connection refuses one that is elsewhere, and says what to do.
        chosen = next((each for each in spoken if http.is_own(each.url)), spoken[0])
        transport = _BINDINGS[chosen.protocol_binding](http, card, chosen.url, True)
        return cls(spec, http, transport, chosen.tenant)

    async def send(self, message: types.Message) -> types.Task | types.Message:
        terms = types.SendMessageConfiguration(return_immediately=True, history_length=0)
        request = types.SendMessageRequest(
            tenant=self._tenant, message=message, configuration=terms
        )
        with _understood(self.url, is_sending=True), self._patiently():
            answer = await self._transport.send_message(request)
            if answer.HasField("message") and len(answer.message.context_id) <= MAX_ID:
                return answer.message
            return _checked(answer.task)

    async def task(self, task_id: str, history: int = 0) -> types.Task:
        request = types.GetTaskRequest(tenant=self._tenant, id=task_id, history_length=history)
        with _understood(self.url):
            return _checked(await self._transport.get_task(request))

    async def task_begun_by(self, message_id: str, context: str) -> str:
        """Its id, or "". An agent need not notice a repeated message, and the SDK's does not."""
        request = types.ListTasksRequest(
            tenant=self._tenant, context_id=context, page_size=SEARCHED
        )
        try:
            with _understood(self.url):
                for task in (await self._transport.list_tasks(request)).tasks:
                    if any(each.message_id == message_id for each in task.history):
                        return _checked(task).id
        except Outage:
            raise
        except Fault:  # It need not list its tasks.
            pass
        return ""

    async def cancel(self, task_id: str) -> None:
        request = types.CancelTaskRequest(tenant=self._tenant, id=task_id)
        with suppress(Missing), _understood(self.url):
            await self._transport.cancel_task(request)

    async def fetch(self, url: str) -> bytes | None:
        """None if it is at another origin."""
        if not self._http.is_own(url):
            return None
        with _understood(self.url), self._patiently():
            return (await self._http.get(url)).raise_for_status().content

    @contextmanager
    def _patiently(self) -> Iterator[None]:
        """An agent that makes no task does all its work within one request."""
        self._http.wait = self.patience
        try:
            yield
        finally:
            self._http.wait = self._http.quick_wait


async def _card(url: str, http: Connection) -> types.AgentCard:
    place = url if url.endswith(".json") else url.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH
    response = await http.get(place)
    if response.status_code not in (404, 405):
        return parse_agent_card(response.raise_for_status().json())
    # The host's own card counts only if it is this agent's.
    response = await http.get(httpx.URL(url).join(AGENT_CARD_WELL_KNOWN_PATH))
    if response.is_success:
        card = parse_agent_card(response.json())
        if any(each.url.rstrip("/") == url.rstrip("/") for each in card.supported_interfaces):
            return card
    raise Fault(f"There is no agent card at {place}. Check the URL, or give that of the card.")


def _checked(task: types.Task) -> types.Task:
    if not (0 < len(task.id) <= MAX_ID and len(task.context_id) <= MAX_ID and task.status.state):
        raise ValueError("A task has an id and a state.")
    return task


@contextmanager
def _understood(url: str, is_sending: bool = False) -> Iterator[None]:
    junk = Fault(f"{url} answered with something that is not A2A 1.0. Check the URL.")
    try:
        yield
    except a2a_errors.TaskNotFoundError:
        raise Missing(f"{url} no longer has the task. The next try starts it anew.") from None
    except (A2AClientError, httpx.HTTPStatusError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ValueError | RecursionError) or "Invalid JSON-RPC" in str(error)[:16]:
            raise junk from None
        if not isinstance(cause, httpx.HTTPStatusError):
            raise _its_error(url, error) from None
        status = cause.response.status_code
        if is_sending and status == 413:
            raise Declined(f"{url} takes nothing so large (HTTP 413). Send less.") from None
        kind = Outage if status >= 500 else Fault
        raise kind(f"{url} answered HTTP {status}. Check the URL, or ask its operator.") from None
    except a2a_errors.A2AError as error:
        if is_sending and isinstance(error, _UNFIT):
            said = its_words(str(error))
            raise Declined(f"{url} refused it: {said}. Send it in another form.") from None
        raise _its_error(url, error) from None
    except (ParseError, ValueError, TypeError, RecursionError, httpx.InvalidURL):
        raise junk from None


def _its_error(url: str, error: Exception) -> Fault:
    kind = Outage if isinstance(error, a2a_errors.InternalError) else Fault
    return kind(f"{url} answered with the error {its_words(str(error))}. Ask its operator.")
