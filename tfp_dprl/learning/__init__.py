"""What every agent learns with: targets, the fitted-value step, counts and the prior."""
