"""One measure of learning, on many tasks. `python -m benchmarks.suite --help` says how."""
