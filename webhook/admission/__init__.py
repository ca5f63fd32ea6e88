"""Fetches the facts that a decision needs, and asks the policy."""
