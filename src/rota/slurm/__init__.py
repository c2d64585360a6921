"""Slurm's commands, translated to calls of `rota.Client`."""
