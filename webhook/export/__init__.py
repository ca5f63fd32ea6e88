"""The configuration, translated for container runtimes and for the tools that fill a mirror."""
