"""The built-in example: a small synthetic corpus with its specs, images and episodes."""
