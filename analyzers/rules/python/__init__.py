"""Costly ways to write Python, wherever it runs."""
