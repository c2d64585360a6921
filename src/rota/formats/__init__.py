"""Files and text as people write them, read into the model."""
