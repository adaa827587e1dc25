"""The delivery path for database tables."""
