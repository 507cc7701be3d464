"""What a stack does for each kind of label."""
