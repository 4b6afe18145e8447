"""Runnable training jobs, and small traces recorded from them."""
