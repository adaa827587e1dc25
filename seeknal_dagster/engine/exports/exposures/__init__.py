"""Translate the params of an exposure into a delivery."""
