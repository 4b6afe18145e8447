"""Waste inside the model's graph."""
