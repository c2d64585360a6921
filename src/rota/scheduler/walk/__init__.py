"""Going down the queue tree, and offering nodes to each job in its turn."""
