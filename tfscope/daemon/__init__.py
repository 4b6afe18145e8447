"""Finds this user's jobs and records them continuously, at a low rate and within limits of disk and age."""
