"""Replays a workload through the real core, in virtual time, and reports how it fared."""
