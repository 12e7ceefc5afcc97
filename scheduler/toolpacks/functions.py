"""A toolpack's marked functions: their schemas, and calling them."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic_core import to_jsonable_python

from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.units import show_size
from scheduler.toolpacks.authoring import MARK, Call, Mark, Tick, ToolError
from scheduler.toolpacks.wire import MAX_ERROR, MAX_TEXT, Answer, Contents, Request, Tool

MAX_FUNCTIONS = 128  # In one pack.


class Unfit(Exception):
    """The file runs, but is not a toolpack that the node can use."""


class _Parameters:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        self._for_call: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for each in inspect.signature(function).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise Unfit(f"The tool {name} takes its arguments by name. Remove any *, ** or /.")
            if each.name not in hints:
                example = f"`{each.name}: {'Call' if each.name == 'call' else 'str'}`"
                raise Unfit(f"The tool {name} needs a type for each parameter, as in {example}.")
            hint = hints[each.name]
            if Call in (hint, *get_args(hint)):
                self._for_call.append(each.name)
                continue
            # Under an alias, since pydantic keeps such names as `json` and `copy` for itself.
            key = f"field{len(fields)}"
            self._names[key] = each.name
            default = ... if each.default is each.empty else each.default
            fields[key] = (Annotated[hint, Field(alias=each.name)], default)
        self.model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def read(self, arguments: str, call: Call) -> dict[str, Any]:
        values = self.model.model_validate_json(arguments)
        given = {name: getattr(values, key) for key, name in self._names.items()}
        return given | dict.fromkeys(self._for_call, call)

    def explain(self, error: ValidationError) -> str:
        faults = [f"{'.'.join(map(str, e['loc']))[:80]}: {e['msg']}" for e in error.errors()[:5]]
        return f"{'; '.join(faults)}. It takes {', '.join(self._names.values()) or 'nothing'}."


class Functions:
    def __init__(self, names: Mapping[str, Any], path: Path, project: str, folder: Path) -> None:
        self._path, self._project, self._folder = path, project, folder
        self._functions: dict[str, Callable[..., Any]] = {}
        self._parameters: dict[str, _Parameters] = {}
        self.contents = Contents()
        for name, value in list(names.items()):
            if isinstance(mark := inspect.getattr_static(value, MARK, None), Mark):
                self._add(name, value, mark)
        if not self._functions:
            raise Unfit("It has no function marked with @tool or @hook. Mark one.")
        if len(self._functions) > MAX_FUNCTIONS or len(self.contents.model_dump_json()) > MAX_TEXT:
            limits = f"{MAX_FUNCTIONS} functions and {show_size(MAX_TEXT)} of schemas"
            raise Unfit(f"A toolpack has at most {limits}. Split it.")

    def answer(self, request: Request) -> Answer:
        is_hook = request.function in self.contents.hooks
        try:
            return self._hook(request) if is_hook else self._tool(request)
        except ToolError as error:
            return Answer(fault="refused", error=_printable(str(error)))
        except Exception as error:
            return failure(error, self._path)

    def _add(self, name: str, function: Callable[..., Any], mark: Mark) -> None:
        if not name.isascii():
            raise Unfit(f"Rename {name}: a function's name here has only a-z, 0-9 and _.")
        self._functions[name] = function
        if mark.is_hook:
            try:
                inspect.signature(function).bind(None)
            except TypeError:
                raise Unfit(f"The hook {name} must take one argument: `tick: Tick`.") from None
            self.contents.hooks[name] = mark.timeout
        else:
            parameters = self._parameters[name] = _Parameters(name, function)
            schema = parameters.model.model_json_schema()
            data_to_text(schema)
            self.contents.tools[name] = Tool(
                description=inspect.getdoc(function) or "",
                input_schema=schema,
                timeout=mark.timeout,
            )

    def _hook(self, request: Request) -> Answer:
        agents = {agent.name: agent for agent in request.agents}
        tick = Tick(project=self._project, folder=self._folder, now=request.now, agents=agents)
        _finished(self._functions[request.function](tick))
        return Answer(signals=tick.signals, again=tick.again)

    def _tool(self, request: Request) -> Answer:
        parameters = self._parameters[request.function]
        call = Call(
            project=self._project,
            folder=self._folder,
            agent=request.agent,
            activation=request.activation,
        )
        try:
            arguments = parameters.read(request.arguments, call)
        except ValidationError as error:
            return Answer(fault="arguments", error=parameters.explain(error))
        result = to_jsonable_python(_finished(self._functions[request.function](**arguments)))
        if not isinstance(result, str):
            try:
                data_to_text(result)
            except BadInput as error:
                why = str(error).partition(". ")[0].rstrip(".")
                raise Unfit(f"Its result cannot be sent. {why}. Return less, or text.") from None
        elif len(result.encode()) > MAX_TEXT:
            raise Unfit(f"Its result is over {show_size(MAX_TEXT)}. Return less.")
        return Answer(result=result, signals=call.signals)


def failure(error: BaseException, path: Path) -> Answer:
    """An exception in one line, with the last line of the pack that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each.lineno for each in frames if each.filename == str(path)]
    place = f" ({path.name}, line {own[-1]})" if own else ""
    text = _printable(str(error))
    if not isinstance(error, Unfit):
        text = f"{type(error).__name__}{': ' if text else ''}{text.rstrip('.')}{place}."
    return Answer(fault="raised", error=text)


def _printable(text: str) -> str:
    return text[:MAX_ERROR].encode(errors="backslashreplace").decode()


def _finished(value: Any) -> Any:
    if not inspect.iscoroutine(value):
        return value
    import asyncio  # Only a pack with an async function pays for this import.

    return asyncio.run(value)
