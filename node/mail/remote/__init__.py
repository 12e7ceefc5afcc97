"""Mail between a node and its admin: notices that come back, and mail that is forwarded."""
