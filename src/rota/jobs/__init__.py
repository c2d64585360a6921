"""Pure: the lives of jobs and tasks. `Cluster` is the way in."""
