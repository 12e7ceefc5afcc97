"""Mail from and for outside callers. `node/a2a` speaks the protocol; this keeps the records."""
