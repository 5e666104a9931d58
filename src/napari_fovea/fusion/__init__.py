"""One picture from a focus stack or from several modalities, and measures of how good it is."""
