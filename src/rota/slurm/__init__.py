"""Slurm's commands, translated to calls of `rota.Client`. docs/reference/slurm.md says what carries over."""
