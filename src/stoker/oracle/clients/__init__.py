"""The programs that are run with Stoker and without, and whose output must be the same."""
