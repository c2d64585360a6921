"""Who gets which resources on which node, with no I/O. `Scheduler` is the way in."""
