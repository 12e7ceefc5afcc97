"""Who the other nodes are: tickets, pairing, standing and presence."""
