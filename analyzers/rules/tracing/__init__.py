"""Set-up that is paid again: tracing, compilation, and graphs that grow."""
