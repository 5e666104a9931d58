"""A recipe over many files: cases, resuming, the report, and the cluster."""
