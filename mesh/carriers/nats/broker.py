"""Moved to `mesh.carriers.nats.connector`. This goes once `node` imports from there."""

from mesh.carriers.nats.connector import Dialler as Dialler
from mesh.carriers.nats.connector import NatsConnector, nats_behind

Broker = NatsConnector
broker_behind = nats_behind
