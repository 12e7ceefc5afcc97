"""Finding mail by its words."""
