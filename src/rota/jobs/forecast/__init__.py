"""Running a copy of the cluster forward, to say when a job will start."""
