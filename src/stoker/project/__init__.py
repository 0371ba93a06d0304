"""A project: the files that `stoker init` writes, and what its Snakefile sees."""
