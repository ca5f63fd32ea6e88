"""The values that every layer shares. Nothing here does input or output."""
