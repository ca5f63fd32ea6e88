"""How far pulls have come: from Events anywhere, and from containerd on a node."""
