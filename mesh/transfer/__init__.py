"""Sending a message's files to a peer, in chunks, ahead of the message itself."""
