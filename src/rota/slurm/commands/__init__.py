"""One module for each command. Its `run` takes the arguments, and returns the exit code."""
