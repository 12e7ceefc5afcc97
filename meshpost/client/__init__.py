"""The Python clients of the local API.

`operations` and `wakeups` say what each method does, as steps. `blocking` and `asynchronous` carry
those steps out over a `connection`. Only `asynchronous` may import anyio.
"""
