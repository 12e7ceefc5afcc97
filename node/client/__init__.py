"""The Python clients of the local API.

`operations` and `wakeups` say what each method does, as steps. `blocking` and `asynchronous` carry
those steps out over a `connection`. Only `asynchronous` may import anyio.
"""

from node.client.blocking import Client
from node.client.records import Message, Notice, Sent, Sentinel, Timer

__all__ = ["Client", "Message", "Notice", "Sent", "Sentinel", "Timer"]
