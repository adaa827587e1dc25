"""Evaluation of data checks."""
