"""Measurements, each beside its peer. `python -m benchmarks` runs the short ones in turn."""
