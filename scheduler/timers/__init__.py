"""Heartbeats and reminders."""
