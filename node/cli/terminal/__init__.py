"""Showing things to a person, and reading their keys."""
