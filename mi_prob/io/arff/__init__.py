"""Weka's ARFF files."""
