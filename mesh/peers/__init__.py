"""Who the other nodes are: pairing, cards, introductions and presence."""
