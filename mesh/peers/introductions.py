"""Moved to `mesh.delivery.introductions`. This goes once `node` imports from there."""

from mesh.delivery.introductions import revoke as revoke
