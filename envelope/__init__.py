"""What travels: ids, addresses, priorities, the codec, framing, keys and sealing. No I/O."""
