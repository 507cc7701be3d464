"""What the columns of a table mean, whichever source it came from."""
