"""Passes of the wrong length, and evaluation that costs more than it needs to."""
