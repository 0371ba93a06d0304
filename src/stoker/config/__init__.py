"""Config, site and plan files, as typed records."""
