"""Running an activation in a container."""
