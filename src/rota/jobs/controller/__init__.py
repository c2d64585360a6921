"""The lives of accepted jobs, of their tasks and of nodes."""
