"""Run folders: playing, saving, resuming and using them."""
