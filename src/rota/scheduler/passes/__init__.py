"""What one scheduling pass can do, and what the code that drives it shares."""
