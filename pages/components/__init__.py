"""Components that several pages use. They arrange results and compute none."""
