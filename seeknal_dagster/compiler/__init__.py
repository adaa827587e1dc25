"""Renders placeholders and templates to SQL, without access to a store."""
