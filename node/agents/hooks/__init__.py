"""`meshpost hook`: one event from a coding agent's client, and the node's answer to it.

It runs after every tool call, so it imports little, and the node makes all the decisions.
"""
