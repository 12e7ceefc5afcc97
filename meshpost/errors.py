"""The errors that users meet. Each says whose fault it is by its class, and what to do next."""

INTERRUPTED = 130  # The exit code that a shell reports after Ctrl-C.


class MeshpostError(Exception):
    """Something failed. `code` names the class in the local protocol."""

    code = "failed"
    exit_code = 1


class Refused(MeshpostError):
    """The request was understood, and a rule, a permission or a peer said no."""

    code = "refused"


class NotFound(MeshpostError):
    """No such message, agent, peer or project."""

    code = "not-found"


class CannotStore(MeshpostError):
    """The disk is full or the database is locked. Nothing was written; later it may work."""

    code = "cannot-store"


class BadInput(MeshpostError):
    """The caller gave a value or a file that makes no sense. Nothing was changed."""

    code = "bad-input"
    exit_code = 2


class Malformed(BadInput):
    """Bytes that break the protocol. The connection that carried them is closed."""

    code = "malformed"


class NodeDown(MeshpostError):
    """No node answers at this home."""

    code = "node-down"
    exit_code = 3


class PeerDown(NodeDown):
    """The node that a call was to be made on cannot be reached, or the call to it was cut."""

    code = "peer-down"
    CUT = "its outcome is unknown"  # In the message, if the call had left.


class TimedOut(MeshpostError):
    """Nothing arrived in time."""

    code = "timed-out"
    exit_code = 4


class MeshpostWarning(UserWarning):
    """The call was carried out, and probably did not mean what it did."""


class IgnoredArgument(MeshpostWarning):
    """A call named an argument that the node does not know. The node went on without it."""


BY_CODE = {
    error.code: error
    for error in (Refused, NotFound, CannotStore, BadInput, Malformed, NodeDown, PeerDown, TimedOut)
}


def first_cause(error: BaseException) -> BaseException:
    """The first error inside any groups that tasks have wrapped it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
