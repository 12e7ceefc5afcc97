"""What the local API and the links between nodes have in common: frames, ids, states. No I/O."""
