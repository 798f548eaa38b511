"""Files of logged transitions."""
