"""Datasets in the workflow: the built-in one, and the pack made of each."""
