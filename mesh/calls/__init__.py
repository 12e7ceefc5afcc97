"""Calls from a node to one that it administers: for live peers only, and never stored.

The callee makes a nonce for each call, which is good once and for a few seconds. So a carrier that
repeats or delays a request achieves nothing. The caller then fetches the answer part by part, and
goes on asking while it waits, so a lost step or a change of route does no harm.
"""
