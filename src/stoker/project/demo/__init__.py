"""`make demo`: a real training through the store, a starved job with its cure, and a sweep."""
