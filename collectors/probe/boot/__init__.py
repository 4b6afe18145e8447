"""What goes on a launched job's PYTHONPATH."""
