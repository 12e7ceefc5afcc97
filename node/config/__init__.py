"""Reading node.yaml and project files."""
