"""A node: what it has, and the tasks that run on it."""
