"""The ways to run an activation. Each is one `Runner`."""
