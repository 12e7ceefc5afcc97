"""What the two ends of `pair` say, as marked lines that stand out from whatever a login prints."""

import base64

from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields, decode, encode
from meshpost.units import KIB

MAX_LINE = 64 * KIB
_MARK = b"meshpost-pair-1 "


def line(**fields: object) -> bytes:
    """It starts a line of its own, since a shell's profile may not have ended its last."""
    return b"\n" + _MARK + base64.b64encode(encode(fields)) + b"\n"


def read(text: bytes) -> Fields | None:
    """None for a line that is not ours."""
    if not text.startswith(_MARK):
        return None
    try:
        return decode(base64.b64decode(text.removeprefix(_MARK).strip(), validate=True))
    except (ValueError, Malformed):
        raise Malformed(
            "A line of the pairing was damaged on its way through ssh. Check that nothing in the "
            "host's shell profile goes on printing in the background, and pair again."
        ) from None
