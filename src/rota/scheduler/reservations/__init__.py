"""Keeping room for work that does not fit yet, so that smaller jobs cannot starve it."""
