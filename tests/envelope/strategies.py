"""Values for the property-based tests."""

from hypothesis import strategies as st

from envelope.keys import Keys

names = st.text("abcxyz019._-", min_size=1, max_size=64).filter(lambda name: name.strip("."))
keys = st.binary(min_size=32, max_size=32).map(Keys)
# A fixed alphabet spares hypothesis its table of all Unicode, which takes seconds to build.
text = st.text("aZ09 \t\r\n\0\x1b@/#:.-_\"'\\é²٣ß\u202e\ufeff😀", max_size=30)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
    max_leaves=8,
)
maps = st.dictionaries(text, json_values | st.binary(), max_size=4)


def flipped(data, bit):
    """`data` with one bit changed. Any number names a bit."""
    index, shift = divmod(bit % (len(data) * 8), 8)
    return data[:index] + bytes([data[index] ^ 1 << shift]) + data[index + 1 :]
