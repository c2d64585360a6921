"""The `rota` command. Anything slow to import is imported inside the command that needs it."""

import gc

gc.set_threshold(50_000)  # or collections during the imports would be a twentieth of a command
