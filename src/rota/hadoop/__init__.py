"""YARN's RPC and REST protocols, translated to the core's events. No scheduling rule is here."""
