"""Moved to `mesh.carriers.nats.connection`. This goes once `node` imports from there."""

from mesh.carriers.nats.connection import Login as Login
from mesh.carriers.nats.connection import NatsAccess as NatsAccess
