"""The server's side of services: it runs the gateway, and acts on what that reports."""
