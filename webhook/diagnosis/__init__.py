"""From what a node said to a cause and a fix. Nothing here does input or output."""
