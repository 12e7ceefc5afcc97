"""Moved to `mesh.this_node`. This goes once `node` imports from there."""

from mesh.this_node import issue_card

issue = issue_card
