"""The SSH server of one connection. It is a step of the task, and so is each of its logins."""
