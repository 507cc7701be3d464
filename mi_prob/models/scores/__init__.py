"""Instance scores that are linear in basis functions, which are learned from the training instances."""
