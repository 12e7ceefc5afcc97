"""How mail travels: links, pairing, peers, the outbox and its courier, and presence."""
