"""Code that travels with a task: a commit goes to its worker, and a branch comes back."""
