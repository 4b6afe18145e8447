"""Repeated, interleaved, recorded runs of several commands."""
