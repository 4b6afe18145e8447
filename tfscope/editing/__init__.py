"""Make a rule's edits on the user's source. The recorder does so for the report's diffs, and `tune` for its trials."""
