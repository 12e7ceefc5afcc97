"""Telling the operator, by a command or a webhook, that something wants their attention."""
