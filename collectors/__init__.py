"""Turn a live process or a saved file into Recording tables."""
