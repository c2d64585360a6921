"""Python functions as jobs: `rota.Executor`, and the program that its tasks run."""
