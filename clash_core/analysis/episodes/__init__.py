"""Single rounds and episodes: their checks, steps, materials and task specs."""
