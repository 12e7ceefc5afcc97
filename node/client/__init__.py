"""The Python clients of the local API.

`operations` says what each method does, as steps with no I/O. `blocking` and `asynchronous` carry
those steps out over a `connection`. Only `asynchronous` may import anyio.
"""

from node.client.blocking import Client
from node.client.records import Message, Sent

__all__ = ["Client", "Message", "Sent"]
