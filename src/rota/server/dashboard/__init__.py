"""The dashboard: its pages, the data that they draw, and who is signed in."""
