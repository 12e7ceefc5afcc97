"""The shim: one small process for each job and each activation, which outlives the node.

The node writes a request in a folder, listens on a socket there, and hands both to the server in
`__main__.py`, which forks a shim. So the folder alone tells a later node how things stand:

| The socket takes a connection | The shim lives. It closes the connection when it has ended |
| Else, there is an exit        | The command has ended, and so have all its processes       |
| Else, there is a request      | The command was never started, and no shim will start it   |
| Else                          | The shim was killed, or the machine restarted              |

A shim's memory is mostly its imports. So this package uses only the standard library, and of that
not `typing`, `re`, `json`, `pathlib` or `socket`, whose core `_socket` is enough.
"""
