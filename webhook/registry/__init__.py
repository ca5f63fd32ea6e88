"""Talks to registries, and remembers what they and the nodes say."""
