"""Everything that writes to the cluster. Only the leader does."""
