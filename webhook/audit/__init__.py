"""Sums up what the webhook did, from its decision lines and the API server's audit log."""
