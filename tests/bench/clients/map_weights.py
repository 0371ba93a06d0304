"""map_weights.py FILE: maps FILE and reads all of it, as a model's loader does. Prints JSON."""

import json
import mmap
import sys
import zlib
from pathlib import Path

with Path(sys.argv[1]).open("rb") as file:
    print(json.dumps({"checksum": zlib.crc32(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))}))
