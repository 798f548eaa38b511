"""Experience as it came, in order, and sequences sampled from it."""
