"""Pure functions from a Recording to the parts of a Report: no I/O, no clock, no file formats."""
