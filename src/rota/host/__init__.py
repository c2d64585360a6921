"""This machine: where state lives, Unix sockets, and locks between processes."""
