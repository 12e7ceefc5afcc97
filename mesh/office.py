"""This node, as the parts of the mesh see it."""

from typing import NamedTuple

from envelope.card import Card
from envelope.keys import Keys
from envelope.ports import Clock, Store
from mesh.carrier import Carriers
from mesh.mailroom import Mailroom
from mesh.presence import Presence


class Office(NamedTuple):
    keys: Keys
    card: Card
    store: Store
    clock: Clock
    mailroom: Mailroom
    presence: Presence
    carriers: Carriers
