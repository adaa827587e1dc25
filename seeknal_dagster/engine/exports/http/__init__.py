"""The delivery path for URLs."""
