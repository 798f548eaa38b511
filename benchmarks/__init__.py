"""Measurements of the library. They are not installed with it."""
