"""Reads the TensorFlow profiler's `.xplane.pb` files."""

from tfscope.collectors.xplane.space import looks_like_xplane, read_xplane

__all__ = ["looks_like_xplane", "read_xplane"]
