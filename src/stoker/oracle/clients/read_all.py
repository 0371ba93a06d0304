"""read_all FOLDER: reads each file, as the first run of a job would."""

import sys
from pathlib import Path

from stoker.oracle import trees

if __name__ == "__main__":
    trees.snapshot(Path(sys.argv[1]))
