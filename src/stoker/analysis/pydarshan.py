"""PyDarshan's backend. Importing this fails with a remedy where that lacks its C library."""

from stoker.errors import StokerError

try:
    from darshan.backend import cffi_backend as backend
except RuntimeError:
    raise StokerError(
        "PyDarshan finds no libdarshan-util, which pip brings only for x86 and Python up to 3.12. "
        "Load the site's Darshan module, or use such a Python."
    ) from None

__all__ = ["backend"]
