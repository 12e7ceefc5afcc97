"""Channels: who is a member, and passing each post on to them."""
