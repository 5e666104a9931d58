"""The three small networks of Segment Vessels, which see local contrast, and their examples."""
