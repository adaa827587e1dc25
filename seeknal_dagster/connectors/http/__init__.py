"""HTTP posts to webhooks."""
