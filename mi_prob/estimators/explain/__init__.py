"""`explain`: each instance's score, and its part in its bag's prediction."""
