"""Checks that a job under Stoker gets the results that it would get from the plain folder."""
