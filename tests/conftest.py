import gc
import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1" if sys.version_info >= (3, 12) else "0")
os.environ.setdefault("MPLBACKEND", "Agg")

from absl import flags

# TFP's test utilities read absl flags, which pytest never parses.
flags.FLAGS.mark_as_parsed()
gc.set_threshold(100_000)  # Tracing makes many objects, and frees few.
