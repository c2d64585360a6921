"""What the scheduler keeps track of, its indexes, and the ledger that changes it."""
