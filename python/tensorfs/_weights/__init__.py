"""What weight sync is in any framework: versions, manifests and pieces. It imports none."""
