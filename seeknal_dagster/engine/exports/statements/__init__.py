"""Translate the COPY or INSERT statement of an export template into a delivery."""
