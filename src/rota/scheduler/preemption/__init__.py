"""Taking back what was borrowed, and making room for higher priority."""
