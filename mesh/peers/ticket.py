"""A pairing ticket: one word that says who invites, where to dial, and the secret to show.

docs/internals/protocol.md has its format.
"""

import base64
import re
import zlib
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from envelope.address import parse_name
from envelope.card import MAX_ADDRESSES
from envelope.endpoint import Endpoint
from meshpost.errors import BadInput

PREFIX = "mp1"
SECRET_SIZE = 16
MAX_TYPED = 8_192  # Over twice the longest ticket, for the spaces that wrapping adds.

_CHECKSUM_SIZE = 4
# Editors, terminals and chat programs put all sorts in and around a long word. Dropping too much
# is safe, because the checksum decides.
_PADDING = re.compile(r"\s--accept\b|[^a-z0-9]")
_ADDRESS = re.compile(rb"(?:\x04(.{4})|\x06(.{16})|([!-~]+)\0)(..)", re.DOTALL)
_CONTENTS = re.compile(
    rb"(.{32})(.{%d})([!-~]+)([\x00\x01])((?:%b){0,%d})"
    % (SECRET_SIZE, _ADDRESS.pattern, MAX_ADDRESSES),
    re.DOTALL,
)
_ADVICE = "Copy the whole of what `meshpost invite` printed on the other machine."


class Ticket(NamedTuple):
    name: str
    link_key: bytes
    addresses: tuple[Endpoint, ...]
    secret: bytes
    introduces: bool = False  # Only so that `join` can say so: the inviter's own record decides.

    def __str__(self) -> str:
        contents = self.link_key + self.secret + self.name.encode() + bytes([self.introduces])
        for host, port in self.addresses[:MAX_ADDRESSES]:
            contents += _pack_host(host) + port.to_bytes(2, "big")
        word = base64.b32encode(contents + _checksum(contents)).decode()
        return PREFIX + word.rstrip("=").lower()

    def __repr__(self) -> str:
        """Without the secret, which would otherwise reach logs."""
        return f"<Ticket from {self.name}>"

    @classmethod
    def parse(cls, typed: str) -> "Ticket":
        """No error repeats what was typed: a damaged ticket still holds its secret."""
        if len(typed) > MAX_TYPED:
            raise BadInput(f"That is too long to be a ticket. {_ADVICE}")
        # What comes before the prefix is a label, or the command that was copied with it.
        _, prefix, word = _PADDING.sub("", typed.lower()).partition(PREFIX)
        if not prefix:
            raise BadInput(f"That is not a ticket, which starts with {PREFIX}. {_ADVICE}")
        try:
            return cls._unpack(word)
        except (ValueError, BadInput):
            raise BadInput(f"The ticket is cut short or mistyped. {_ADVICE}") from None

    @classmethod
    def _unpack(cls, word: str) -> "Ticket":
        packed = base64.b32decode(word + "=" * (-len(word) % 8), casefold=True)
        contents, checksum = packed[:-_CHECKSUM_SIZE], packed[-_CHECKSUM_SIZE:]
        match = _CONTENTS.fullmatch(contents) if checksum == _checksum(contents) else None
        if match is None:
            raise ValueError("bad checksum or layout")
        addresses = []
        for ipv4, ipv6, text, port in _ADDRESS.findall(match[5]):
            host = text.decode() or str(ip_address(ipv4 or ipv6))
            # Anyone can compute the checksum, so the address is checked like a typed one.
            addresses.append(Endpoint.parse(str(Endpoint(host, int.from_bytes(port, "big")))))
        name = parse_name(match[3].decode(), "a node")
        return cls(name, match[1], tuple(addresses), match[2], introduces=bool(match[4][0]))


def _pack_host(host: str) -> bytes:
    with suppress(ValueError):
        address = ip_address(host)
        if str(address) == host:
            return bytes([address.version]) + address.packed
    return host.encode() + b"\0"


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents).to_bytes(_CHECKSUM_SIZE, "big")
