"""The single writer, and the HTTP API around it."""
