"""The database, and the migrations that keep it readable by every later release."""
