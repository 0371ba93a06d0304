"""Surveys a computing centre's Darshan logs: which jobs and users lose most time to storage."""
