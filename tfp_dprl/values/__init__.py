"""From observations to action values: input scales, torsos, heads and action spaces."""
