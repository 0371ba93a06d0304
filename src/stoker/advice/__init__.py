"""The public name of `stoker advise` in Python."""
