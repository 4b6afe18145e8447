"""Settings that are wrong for this machine."""
