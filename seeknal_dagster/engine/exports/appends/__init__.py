"""Append each batch of an exposure or an export template exactly once, using receipts."""
