"""`meshpost demo`: the main job on temporary nodes, with the commands that a person would type."""
