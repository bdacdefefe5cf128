"""Whether reading a file would touch the disk."""

import ctypes
import io
import mmap
import os

_libc = ctypes.CDLL(None)


def in_page_cache(path: str) -> bool | None:
    """Whether the file's start is in memory. None where the system won't say."""
    with io.FileIO(path) as file:
        # Of other users' files, such as a shared data set, mincore always answers yes.
        if os.fstat(file.fileno()).st_uid == os.geteuid() or os.geteuid() == 0:
            return _resident(file.fileno())
        try:
            return os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT) == 1
        except BlockingIOError:
            return False
        except (OSError, AttributeError):  # The file system, or a system other than Linux, has no such read.
            return None


def _resident(descriptor: int) -> bool | None:
    try:
        mapping = mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY)
    except (OSError, ValueError):
        return None
    with mapping:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        flags = ctypes.c_ubyte()
        failed = _libc.mincore(address, ctypes.c_size_t(1), ctypes.byref(flags))
    return None if failed else bool(flags.value & 1)
