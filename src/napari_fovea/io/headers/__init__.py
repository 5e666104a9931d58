"""What the formats share in turning a header into a grid and metadata, and back."""
