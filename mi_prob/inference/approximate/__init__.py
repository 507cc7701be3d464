"""Normal approximations to a posterior, and the check of how far off they are."""
