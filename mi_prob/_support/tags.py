"""What estimators tell scikit-learn of their input."""

from sklearn.utils import Tags


def taking_bags(tags: Tags) -> Tags:
    """Bags of one size may come as a 3-D array, but a table is not bags."""
    tags.input_tags.two_d_array = False
    tags.input_tags.three_d_array = True
    tags.input_tags.allow_nan = True
    return tags
