"""From delivered mail to a finished activation."""
