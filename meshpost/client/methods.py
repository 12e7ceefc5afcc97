"""How steps that are written once become a method of both clients."""

import functools
import os
import sys
from collections.abc import Callable, Coroutine

from meshpost.client import restarts
from meshpost.client.connection import Target, ignored_in, result_of
from meshpost.client.steps import Request, Steps, through
from meshpost.errors import IgnoredArgument, MeshpostWarning
from meshpost.hints import TYPE_CHECKING, Any, Self, TypeVar
from meshpost.protocol.codec import Fields

T = TypeVar("T")

if TYPE_CHECKING:
    from typing import Concatenate, ParamSpec, Protocol, overload

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

    class _Blocking(Protocol):
        def __enter__(self) -> Any: ...

    class _Asynchronous(Protocol):
        async def __aenter__(self) -> Any: ...

    class Method(Protocol[P, R]):
        """Gives its result on a Client, and a coroutine for it on an AsyncClient."""

        @overload
        def __get__(self, client: _Blocking, owner: Any) -> Callable[P, R]: ...
        @overload
        def __get__(
            self, client: _Asynchronous, owner: Any
        ) -> Callable[P, Coroutine[Any, Any, R]]: ...


def operation(steps: "Callable[Concatenate[Any, P], Steps[T]]") -> "Method[P, T]":
    @functools.wraps(steps)
    def method(client: "ClientBase", /, *args: "P.args", **kwargs: "P.kwargs") -> Any:
        own = steps(client, *args, **kwargs)
        if client._on:
            from meshpost.client import remote

            own = through(own, functools.partial(remote.on, client._on))
        return client._run(
            through(own, restarts.insisting) if client._target.outlives_node else own
        )

    return method  # type: ignore[return-value]


class ClientBase:
    def __init__(
        self, agent: str | None, home: str | os.PathLike[str] | None, on: str | None = None
    ) -> None:
        self._target, self._on = Target(agent, home), on

    def on(self, node: str) -> Self:
        """A view of this client whose calls are made on that node. Close the client, not it."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _on=node, _run=self._run)
        return view

    def _run(self, steps: Steps[Any]) -> Any:
        raise NotImplementedError

    def _result(self, request: Request, response: Fields) -> Any:
        for sentence in ignored_in(request.op, response):
            self._warn(sentence, IgnoredArgument)
        if "warnings" in response.raw:
            for sentence in response.each("warnings", str):
                self._warn(sentence, MeshpostWarning)
        return result_of(response)

    def _warn(self, sentence: str, kind: type[Warning]) -> None:
        """The warning points at the nearest line that is not the client's own."""
        import warnings

        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            level, frame = level + 1, frame.f_back
        warnings.warn(sentence, kind, stacklevel=level)
