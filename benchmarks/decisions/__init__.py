"""Measures what people decide with: intervals, a policy's value from a log, and fits to logs."""
