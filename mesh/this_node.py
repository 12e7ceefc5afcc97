"""This node, as the parts of the mesh see it."""

from typing import NamedTuple

from envelope.card import Card
from envelope.keys import Keys
from envelope.ports import Clock, Store
from mesh.carriers.carrier import Carriers
from mesh.peers.presence import Presence
from mesh.ports import LocalMail


class ThisNode(NamedTuple):
    keys: Keys
    card: Card
    store: Store
    clock: Clock
    local_mail: LocalMail
    presence: Presence
    carriers: Carriers
