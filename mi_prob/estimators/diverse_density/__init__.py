"""Diverse Density, whose instances are positive near a concept."""
