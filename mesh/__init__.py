"""How mail travels: links, pairing, peers, the outbox, carriers and presence."""
