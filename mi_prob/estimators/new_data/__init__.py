"""The warning that new bags are unlike the training bags, as after a change of units or of encoder."""
