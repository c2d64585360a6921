"""Where an allocation goes: filters rule nodes out, and a strategy chooses among the rest."""
