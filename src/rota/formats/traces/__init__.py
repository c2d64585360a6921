"""Workloads that other systems recorded."""

from rota.formats.traces.openb import read_nodes
from rota.formats.traces.reader import FORMATS, read_trace

__all__ = ["FORMATS", "read_nodes", "read_trace"]
