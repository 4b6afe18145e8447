"""GPUs that go unused, wait for the host, or run slower than they can."""
