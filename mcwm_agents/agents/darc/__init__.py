"""DARC and its domain classifiers."""
