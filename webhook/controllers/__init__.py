"""The server's background work. Only the leader writes to the cluster."""
