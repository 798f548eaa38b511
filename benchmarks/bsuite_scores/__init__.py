"""Scores an agent on all 23 of bsuite's experiments."""
