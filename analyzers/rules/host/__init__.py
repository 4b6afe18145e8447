"""Work, writing and waiting on the training thread, while the device has nothing to do."""
