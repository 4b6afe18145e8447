"""Batches that Python makes: generators, PyDatasets and `py_function`."""
