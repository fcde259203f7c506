"""The files that the callbacks write."""
