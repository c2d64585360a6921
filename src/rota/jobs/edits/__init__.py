"""What people do to a job once it is accepted."""
