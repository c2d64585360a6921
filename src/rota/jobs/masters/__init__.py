"""Jobs that bring their own master, which asks for their tasks."""
