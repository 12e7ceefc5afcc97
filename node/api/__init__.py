"""The local API. Each operation is written once, here, with its permission beside it."""
