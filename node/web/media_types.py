"""The media type that a file is sent under."""

import mimetypes


def media_type(name: str) -> str:
    kind, encoding = mimetypes.guess_type(f"/{name}")  # A name alone could pass for a URL.
    return kind if kind and not encoding else "application/octet-stream"
