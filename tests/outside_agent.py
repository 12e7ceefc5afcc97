"""An A2A agent on loopback, made of the official SDK's server. A text's first word says what it
does. `faults` lets a test spoil single requests.
"""

import asyncio
import socket
import threading

import uvicorn
from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.system.harness import eventually

LOST = "lost"  # A fault: the request is carried out, and its answer is a 502.
HANG = "hang"


class Script(AgentExecutor):
    def __init__(self, server):
        self._server = server

    async def execute(self, context, queue):
        server, message = self._server, context.message
        server.heard.append(message)
        text = helpers.get_text_parts(message.parts)[-1]
        verb, _, rest = text.partition(" ")
        if verb == "say":
            answer = helpers.new_text_message(rest, context_id=context.context_id)
            return await queue.enqueue_event(answer)
        await queue.enqueue_event(
            context.current_task or helpers.new_task_from_user_message(message)
        )
        task = TaskUpdater(queue, context.task_id, context.context_id)

        def saying(words):
            return task.new_agent_message([types.Part(text=words)])

        if verb == "slow":
            await task.start_work(saying("Thinking."))
            while rest not in server.released:  # noqa: ASYNC110 - it is set from another thread.
                await asyncio.sleep(0.02)
        ends = {"ask": task.requires_input, "fail": task.failed, "login": task.requires_auth}
        if verb in ends:
            return await ends[verb](saying(rest))
        files = [each for each in message.parts if each.raw]
        files = [types.Part(raw=each.raw.upper(), filename=each.filename) for each in files]
        await task.add_artifact(
            [types.Part(text=text.upper()), *files, *server.parts.get(rest, ())]
        )
        return await task.complete()

    async def cancel(self, context, queue):
        self._server.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class OutsideServer:
    def __init__(self, token=None, binding="JSONRPC"):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url, self.token = f"{self.origin}/agent", token
        self.heard, self.cancelled, self.requests = [], [], []
        self.released, self.parts = set(), {}
        self.faults = {}  # By a text in a request's path or body: what each next such one meets.
        self.card = types.AgentCard(
            name="Scripted",
            description="Does as its text says.",
            version="1",
            capabilities=types.AgentCapabilities(),
            default_input_modes=["*/*"],
            default_output_modes=["*/*"],
            skills=[types.AgentSkill(id="all", name="All", description="All.", tags=["all"])],
            supported_interfaces=[
                types.AgentInterface(url=self.url, protocol_binding=binding, protocol_version="1.0")
            ],
        )
        handler = DefaultRequestHandler(Script(self), InMemoryTaskStore(), self.card)
        routes = [
            *create_agent_card_routes(self.card, card_url="/agent/.well-known/agent-card.json"),
            *create_jsonrpc_routes(handler, "/agent"),
            Route("/files/{name}", lambda request: Response(b"linked")),
            *create_rest_routes(handler, path_prefix="/agent"),
        ]
        self._app = Starlette(routes=routes)
        config = uvicorn.Config(
            self._serve, interface="asgi3", lifespan="off", log_config=None, ws="none"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],))

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    def having(self, text):
        """The messages that it got with this text."""
        return [each for each in self.heard if text in helpers.get_text_parts(each.parts)]

    async def _serve(self, scope, receive, send):
        events = [await receive()]
        while events[-1].get("more_body"):
            events.append(await receive())
        seen = scope["path"] + b"".join(each.get("body", b"") for each in events).decode()
        shown = dict(scope["headers"]).get(b"authorization", b"").decode()
        self.requests.append((seen, shown))

        async def again():
            return events.pop(0) if events else await receive()

        async def discard(event):
            pass

        fault = next((due.pop(0) for key, due in self.faults.items() if due and key in seen), None)
        if self.token and shown != f"Bearer {self.token}":
            fault = Response(status_code=401)
        if fault == HANG:
            return await receive()  # Until the caller hangs up.
        if fault == LOST:
            await self._app(scope, again, discard)
            fault = Response(status_code=502)
        return await (fault or self._app)(scope, again, send)
