"""Making a client's calls on another node, through its own."""

from meshpost.client.steps import Request, Steps
from meshpost.errors import BadInput, Refused
from meshpost.protocol.features import ADMIN, why_too_old
from meshpost.units import MAX_DURATION

_OF_THIS_MACHINE = ("cwd", "env", "pidNamespace", "within")


def on(node: str, request: Request) -> Steps[object]:
    """A relative path is then from the home of that node's user."""
    op, args = "hello" if request.asks_features else request.op, request.args
    if op != "jobs.run":  # Its caller may name a folder there.
        args = {name: value for name, value in args.items() if name not in _OF_THIS_MACHINE}
    wrapped = {"node": node, "op": op, "args": args, "wait": min(request.timeout, MAX_DURATION)}
    try:
        return (yield request._replace(op="on", args=wrapped))
    except BadInput as error:
        if str(error).startswith("There is no operation 'on'"):
            raise Refused(why_too_old("This node", [ADMIN], ())) from None
        raise
