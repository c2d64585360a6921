"""Slurm's commands, translated to calls of `rota.Client`. docs/slurm.md says what carries over."""
