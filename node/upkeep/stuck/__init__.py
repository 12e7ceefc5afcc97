"""Is anything stuck? It is told by what should be moving and is not, whatever the cause."""
