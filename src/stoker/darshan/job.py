"""Reads a job's Darshan logs into pandas tables. Needs the extra `analysis`.

from stoker.darshan.job import load

reads = load(["profile"]).under("/scratch/me/images").posix
"""

from stoker.analysis.darshan.job import load

__all__ = ["load"]
