"""What a bundle's `run` starts. It needs nothing beyond Python's own library."""
