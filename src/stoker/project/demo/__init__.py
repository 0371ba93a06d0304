"""`make demo`: a real training through the store, and then a starved job with its cure."""
