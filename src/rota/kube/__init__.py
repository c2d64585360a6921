"""Kubernetes in place of agents: pods and nodes in; bindings, evictions and new pods out."""
