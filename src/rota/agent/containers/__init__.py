"""Running a task in an image, through the node's Apptainer or Podman."""
