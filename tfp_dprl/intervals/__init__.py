"""The posterior over a policy's values, given transitions. It works on NumPy arrays."""
