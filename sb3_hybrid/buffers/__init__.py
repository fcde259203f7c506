"""Buffers that hold a choice as one integer, and only its active parameters."""
