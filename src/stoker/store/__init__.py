"""Packs, and the runs that serve them to a command."""
