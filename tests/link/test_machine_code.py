import subprocess
import sys

import pytest

# Small holes, gigabytes apart, are where separately mapped code and constants would land.
FRAGMENTED = """
import ctypes, mmap
import numpy as np
import tensorlib as tl, tensorlib.tensor as pt

x = pt.dvector("x")
tl.function([x], pt.exp(x))
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
stride, count = 2**32, 200
start = libc.mmap(None, ctypes.c_size_t(stride * count), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
for at in range(count):
    assert not libc.munmap(ctypes.c_void_p(start + at * stride), mmap.PAGESIZE)
y = pt.exp(x).reshape((3, -1))  # It needs both constants and a call to the C library.
for function in [tl.function([x], y) for _ in range(150)]:
    np.testing.assert_allclose(function(np.ones(9)), np.e)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It has no `mmap` to make the holes with.")
def test_code_loads_in_a_fragmented_address_space():
    subprocess.run([sys.executable, "-c", FRAGMENTED], check=True, timeout=300)
