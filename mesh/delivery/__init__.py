"""Getting mail, receipts and statements to and from a peer, by whatever route there is."""
