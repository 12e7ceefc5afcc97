"""Who wakes when: signals, projects, activations, the tick and the runners."""
