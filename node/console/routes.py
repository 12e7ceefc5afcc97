"""Which path leads where. A GET reaches only pages, and a POST only actions."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from meshpost.errors import BadInput, MeshpostError
from node.console import admission, rendering, visible
from node.console.actions import ACTIONS, Action
from node.console.admission import Refusal, Secrets
from node.console.change_feed import ChangeFeed
from node.console.pages import activity, files, held, job, mail, mesh, other_node, task, usage, work
from node.console.visit import Visit

MAX_FIELDS = 1_000  # In one form.

Page = Callable[[Visit], Awaitable[Response]]
NewVisit = Callable[[ImmutableMultiDict[str, str]], Visit]


async def _metrics(visit: Visit) -> Response:
    text = (await visit.perform("metrics"))["text"]
    return Response(text, media_type="text/plain; version=0.0.4")


PAGES: dict[str, Page] = {
    "/": held.queue,
    "/mesh": mesh.overview,
    "/activity": activity.timeline,
    "/activity/{activation}": activity.activation,
    "/activity/{activation}/{part}": activity.whole_text,
    "/mail": mail.listing,
    "/mail/{message}": mail.thread,
    "/mail/{message}/files": files.listing,
    "/mail/{message}/files/{file}": files.one,
    "/mail/{message}/files/{file}/download": files.download,
    "/mail/{message}/files/{file}/image": files.image,
    "/mail/{message}/{part}": mail.whole_text,
    "/write": mail.write,
    "/work": work.overview,
    "/work/{project}": work.report,
    "/tasks/{task}": task.one,
    "/jobs/{job}": job.one,
    "/usage": usage.overview,
    "/run": job.form,
    "/on/{node}/mail/{message}": other_node.message,
    "/on/{node}/activity/{activation}": other_node.activation,
    "/on/{node}/jobs/{job}": other_node.job,
    "/on/{node}/work/{project}": other_node.report,
    admission.METRICS: _metrics,
}
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATIC = {
    file.name: (file.read_bytes(), kind)
    for file in (resources.files("node.console") / "static").iterdir()
    if (kind := _TYPES.get(file.name.rpartition(".")[2]))
}
_FAULTS = {
    "bad-input": (400, "That did not make sense"),
    "malformed": (400, "That did not make sense"),
    "not-found": (404, "Not found"),
    "refused": (409, "That was refused"),
    "peer-down": (504, "That node cannot be reached"),
    "cannot-store": (503, "The node cannot write"),
}


def application(visit: NewVisit, known: Secrets, feed: ChangeFeed) -> Starlette:
    async def sign_in(request: Request) -> Response:
        if not admission.matches(request.query_params.get("token"), known.token):
            return rendering.refused(request, admission.NOT_SIGNED_IN)
        answer = RedirectResponse("/", 303)  # Which takes the token out of the address bar.
        answer.set_cookie(known.cookie_name, known.cookie, httponly=True, samesite="strict")
        return answer

    async def stream(request: Request) -> ASGIApp:
        if feed.is_crowded:
            crowded = Refusal(503, "Too many pages are live", "Close some of the console's tabs.")
            return rendering.refused(request, crowded)
        return feed.stream

    routes = [
        Route(admission.SIGN_IN, sign_in),
        Route("/events", stream),
        Route(admission.STATIC + "{name}", _static),
        *(Route(path, partial(_show, visit, page)) for path, page in PAGES.items()),
        *(
            Route(f"/do/{name}", partial(_act, visit, action), methods=["POST"])
            for name, action in ACTIONS.items()
        ),
    ]
    handlers = {MeshpostError: _explain, HTTPException: _explain, Exception: _explain}
    return Starlette(routes=routes, exception_handlers=handlers)


async def _static(request: Request) -> Response:
    if (file := _STATIC.get(request.path_params["name"])) is None:
        raise HTTPException(404)
    return Response(file[0], media_type=file[1])


async def _show(visit: NewVisit, page: Page, request: Request) -> Response:
    return await page(visit(ImmutableMultiDict(request.query_params, **request.path_params)))


async def _act(visit: NewVisit, action: Action, request: Request) -> Response:
    try:
        form = (await request.body()).decode()
        fields = parse_qsl(form, max_num_fields=MAX_FIELDS, errors="strict")
    except ValueError:
        raise BadInput(f"A form is UTF-8, with up to {MAX_FIELDS:,} fields. Send less.") from None
    own = visit(ImmutableMultiDict(fields))
    own.on = own.text("on")
    done = await action(own)
    if own.on:
        await own.others.renew(own.on)
    if rendering.wants_json(request):
        return JSONResponse({"said": visible.plain(done.said), "go": done.go})
    return RedirectResponse(done.go or "/", 303)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, MeshpostError):
        status, heading = _FAULTS.get(error.code, (500, "That failed"))
        if rendering.wants_json(request):
            return JSONResponse({"said": visible.plain(str(error))}, status)
        refusal = Refusal(status, heading, str(error))
    elif isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, error.detail, "Use the console's own links and forms.")
    else:
        refusal = Refusal(500, "That met a fault in meshpost", "See node.log in the node's home.")
    return rendering.refused(request, refusal)
