"""Stoker keeps deep-learning jobs fed with data."""
