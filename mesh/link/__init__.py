"""One encrypted connection between two nodes, from dialling to frames."""
