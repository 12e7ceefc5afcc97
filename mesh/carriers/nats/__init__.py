"""NATS JetStream as a carrier. Only `client` needs nats-py, and only `connector` imports that."""
