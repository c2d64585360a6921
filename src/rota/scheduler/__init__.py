"""Pure: who gets which resources, on which node. `Scheduler` is the way in."""
