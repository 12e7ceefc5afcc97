"""Mail on this node: storing, judging, holding, sending and bouncing it."""
