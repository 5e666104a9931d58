"""What the manifest offers beside widgets: the reader, writers, samples and menu commands."""
