"""Makes `stoker` importable in a user's environment, without the packages installed beside it.

`stoker run` puts the folder above this one on PYTHONPATH.
"""

from pathlib import Path

__path__ = [str(Path(__file__).parents[3])]
