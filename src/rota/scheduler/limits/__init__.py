"""The limits that can hold a job back while the nodes have room. `registry.py` lists them."""
