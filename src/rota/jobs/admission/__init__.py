"""Deciding whether a job is accepted, in which queue, and with what defaults."""
