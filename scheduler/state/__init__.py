"""The scheduler's tables: agents, projects, signals, activations and history."""
