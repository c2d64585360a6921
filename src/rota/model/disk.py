"""How a filling disk is shared out. Each kind of writing stops when this much is left free.

A server and an agent may share one disk, so the order holds across both. What matters least
stops first, and the last of the space is the database's, so that results and cancellations are
still stored.
"""

from rota.model.resources import MIB

# Above the next, so that one job that floods its log does not close the server to everybody.
FLOOR_FOR_LONG_LOGS = 72 * MIB
FLOOR_FOR_NEW_JOBS = 64 * MIB
FLOOR_FOR_OUTPUT = 32 * MIB
# For the lines that say that output was dropped.
FLOOR_FOR_NOTICES = MIB // 4
