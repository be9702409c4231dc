"""Branches, heads and checkpoints."""
