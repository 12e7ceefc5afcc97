"""The errors that a caller gets, in the shape of its binding."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from a2a.server.jsonrpc_models import JSONRPCError
from a2a.server.request_handlers.response_helpers import EXCEPTION_MAP, build_error_response
from a2a.utils import errors as spec
from a2a.utils.error_handlers import build_rest_error_payload
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from meshpost.errors import BadInput, CannotStore, MeshpostError
from node.mail.sending import NoRoom

log = logging.getLogger(__name__)


class Unauthenticated(spec.A2AError):
    message = "Send `Authorization: Bearer TOKEN`, with a valid token from this node's operator."


class OverLimit(spec.A2AError):
    """It may work later."""


class TooLarge(spec.A2AError):
    pass


class TooSlow(spec.A2AError):
    pass


class Unavailable(spec.A2AError):
    message = "The node cannot store that now, and nothing was changed. Try again later."


# For each, its HTTP status, that status's name, its reason, and its code in JSON-RPC.
_OWN: dict[type[spec.A2AError], tuple[int, str, str, int]] = {
    spec.JSONParseError: (400, "INVALID_ARGUMENT", "INVALID_REQUEST", -32700),
    Unauthenticated: (401, "UNAUTHENTICATED", "UNAUTHENTICATED", -32000),
    TooSlow: (408, "DEADLINE_EXCEEDED", "INVALID_REQUEST", -32600),
    TooLarge: (413, "INVALID_ARGUMENT", "INVALID_REQUEST", -32600),
    OverLimit: (429, "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", -32603),
    Unavailable: (503, "UNAVAILABLE", "UNAVAILABLE", -32603),
}
# The SDK answers these with 400. Section 5.4 of the specification 1.0, and its test kit, do not.
_STATUSES = {spec.TaskNotCancelableError: 409, spec.ContentTypeNotSupportedError: 415}


def _register() -> None:
    """The SDK's routes look each error up in these tables, by its exact type."""
    for kind, (status, name, reason, code) in _OWN.items():
        spec.A2A_ERROR_MAPPING[kind] = spec.ErrorMapping(status, name, reason)
        spec.A2A_ERROR_REASONS[kind], spec.JSON_RPC_ERROR_CODE_MAP[kind] = reason, code
        EXCEPTION_MAP[kind] = JSONRPCError
    for kind, status in _STATUSES.items():
        spec.A2A_ERROR_MAPPING[kind] = spec.A2A_ERROR_MAPPING[kind]._replace(http_code=status)


_register()


def response(error: spec.A2AError, path: str) -> Response:
    """For a request that the SDK's routes do not answer."""
    is_json_rpc = "@" in path.rstrip("/").rpartition("/")[2]  # It ends with an agent's address.
    body = build_error_response(None, error) if is_json_rpc else build_rest_error_payload(error)
    return JSONResponse(body, spec.A2A_ERROR_MAPPING[type(error)].http_code)


def no_such_path(request: Request, error: Exception) -> Response:
    advice = "Check the agent's URL, which its card gives, and the method."
    return response(
        spec.MethodNotFoundError(f"Nothing is served that way here. {advice}"),
        request.scope["path"],
    )


def bad_text(request: Request, error: Exception) -> Response:
    """The SDK repeats a request's id, and fails if that has half of a surrogate pair."""
    return response(
        spec.JSONParseError("The request has text that is not Unicode."), request.scope["path"]
    )


@contextmanager
def translated(refusal: type[spec.A2AError] = spec.UnsupportedOperationError) -> Iterator[None]:
    """The node's errors as the protocol's. The SDK would send a caller the text of any other."""
    try:
        yield
    except spec.A2AError:
        raise
    except NoRoom as error:
        raise OverLimit(str(error)) from None
    except CannotStore:
        raise Unavailable from None
    except BadInput as error:
        raise spec.InvalidParamsError(str(error)) from None
    except MeshpostError as error:
        raise refusal(str(error)) from None
    except Exception:
        log.exception("a call of the A2A gateway failed")
        raise spec.InternalError("The gateway failed. Its operator can see why.") from None
