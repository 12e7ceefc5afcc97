"""A pairing ticket: one word that says who invites, where to dial, and the secret to show.

docs/internals/protocol.md has its format.
"""

import base64
import re
import unicodedata
import zlib
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice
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
_PADDING = re.compile(r"[^a-z0-9]")
# Padding that is spelt with letters: colours, and a break in JSON, a URL or HTML.
_MARKUP = re.compile(r"\x1b\[[0-9;]*[a-z]|\\[nrt]|%(?:0a|0d|20)|&#?\w{2,6};|<w?br ?/?>")
_LOOK_ALIKES = str.maketrans("0189", "olbg")  # Base32 has none of these digits.
_MAX_STARTS = 16  # A prompt or a label may have the prefix in it too.
_ADDRESS = re.compile(rb"(?:\x04(.{4})|\x06(.{16})|([!-~]+)\0)(..)", re.DOTALL)
_HEADING = re.compile(rb"(.{32})(.{%d})([!-~]+)([\x00\x01])" % SECRET_SIZE, re.DOTALL)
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
        text = unicodedata.normalize("NFKC", typed).lower()
        found = cls._find(_MARKUP.sub("", text)) or cls._find(text)
        if len(found) != 1:
            raise BadInput(f"{_why_not_one(text, len(found))} {_ADVICE}")
        return found[0]

    @classmethod
    def _find(cls, text: str) -> list["Ticket"]:
        """Whatever is around them: a label, a prompt, or the command with its options."""
        letters, found = _PADDING.sub("", text), []
        for start in islice(re.finditer(PREFIX, letters), _MAX_STARTS):
            with suppress(ValueError, BadInput):
                found.append(cls._unpack(letters[start.end() :].translate(_LOOK_ALIKES)))
        return found

    @classmethod
    def _unpack(cls, word: str) -> "Ticket":
        """It ends at the first address that its checksum follows."""
        packed = base64.b32decode(word + "a" * (-len(word) % 8), casefold=True)
        packed = packed[: len(word) * 5 // 8]
        if (heading := _HEADING.match(packed)) is None:
            raise ValueError("bad layout")
        end, addresses = heading.end(), list[Endpoint]()
        while not packed.startswith(_checksum(packed[:end]), end):
            address = _ADDRESS.match(packed, end)
            if address is None or len(addresses) == MAX_ADDRESSES:
                raise ValueError("bad checksum")
            ipv4, ipv6, text, port = address.groups()
            host = text.decode() if text else str(ip_address(ipv4 or ipv6))
            # Anyone can compute the checksum, so the address is checked like one on a card.
            addresses.append(Endpoint.exactly(str(Endpoint(host, int.from_bytes(port, "big")))))
            end = address.end()
        name = parse_name(heading[3].decode(), "a node")
        return cls(name, heading[1], tuple(addresses), heading[2], bool(heading[4][0]))


def _why_not_one(text: str, found: int) -> str:
    if found:
        return f"That has {found} tickets in it, so it was pasted too often or mistyped."
    if PREFIX in _PADDING.sub("", text):
        shortened = re.search(r"[a-z2-7]{8} ?\.\.\.", text)
        where = ": a program has put ... for a part of it" if shortened else ""
        return f"The ticket is cut short or mistyped{where}."
    if re.search(r"[a-z2-7]{40}", text):
        return f"That is not a ticket, which starts with {PREFIX}: its start may be cut off."
    if re.search(r"[\w\]]:[0-9]{1,5}\b", text):
        return "That is an address, and not a ticket, which has the address in it."
    return f"That is not a ticket, which starts with {PREFIX}."


def _pack_host(host: str) -> bytes:
    with suppress(ValueError):
        address = ip_address(host)
        if str(address) == host:
            return bytes([address.version]) + address.packed
    return host.encode() + b"\0"


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents).to_bytes(_CHECKSUM_SIZE, "big")
