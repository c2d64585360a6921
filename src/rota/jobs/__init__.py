"""The lives of jobs and tasks, with no I/O. `Cluster` is the way in."""
