"""YAML and JSON parsers that record the source range of every value."""
