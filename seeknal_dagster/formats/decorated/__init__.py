"""Reads the arguments and `ctx` calls of decorated Python nodes from their source."""
