"""Getting mail and receipts to a peer, in order, by whatever route there is."""
