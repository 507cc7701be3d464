"""Describe each bag by one row of numbers, and regress on those. The prototype models, stack and study share this."""
