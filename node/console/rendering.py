"""Templates, and the filters that they use. Every value is escaped and made visible by default."""

import re
from datetime import datetime
from typing import Any

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from meshpost.text import counted
from meshpost.units import DAY, HOUR, MINUTE, show_duration, show_size, show_time
from node.console import plan_picture, visible
from node.console.admission import Refusal


def page(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES[f"{template}.html"].render(values), status)


def refused(request: Request, refusal: Refusal) -> Response:
    if wants_json(request):
        said = visible.plain(f"{refusal.heading}. {refusal.advice}")
        answer: Response = JSONResponse({"said": said}, refusal.status)
    else:
        answer = page("refused", refusal.status, refusal=refusal)
    if refusal.status == 401:
        answer.headers["www-authenticate"] = "Bearer"
    return answer


def wants_json(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


def wall_time(moment: float | str) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


@jinja2.pass_context
def _when(context: jinja2.runtime.Context, moment: float | str) -> Markup:
    wall = wall_time(moment)
    ahead, exact = wall - context["now"], show_time(wall)
    size, unit = next(each for each in _UNITS if abs(ahead) >= each[0] or each[1] == "s")
    span = f"{round(abs(ahead) / size)}{unit}"
    words = f"in {span}" if ahead >= 1 else "just now" if ahead > -5 else f"{span} ago"
    return Markup(f'<time datetime="{exact}" title="{exact}">{words}</time>')


def _sentence(text: str) -> Markup:
    """One of meshpost's own, with its commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(visible.plain(text)))))


def _finalize(value: object) -> object:
    if value is None:
        return ""
    return visible.plain(value) if isinstance(value, str) and type(value) is not Markup else value


_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (1, "s"))
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("node.console"),
    autoescape=True,
    auto_reload=False,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "counted": counted,
    "duration": show_duration,
    "marked": visible.marked,
    "number": "{:,}".format,
    "sentence": _sentence,
    "size": show_size,
    "wall": wall_time,
    "when": _when,
}
_ENVIRONMENT.globals["plan_sizes"] = plan_picture
# Compiled on import, which is not on the node's thread.
_TEMPLATES = {name: _ENVIRONMENT.get_template(name) for name in _ENVIRONMENT.list_templates()}
