"""What travels: messages, frames, envelopes, statements, and their keys and seals. No I/O."""
