"""Judges any figure of any study against its bounds, and follows it over time."""
