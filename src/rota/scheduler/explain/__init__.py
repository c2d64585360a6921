"""Answers about the scheduler's state, in words and as the API shows them."""
