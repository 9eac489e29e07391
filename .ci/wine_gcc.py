"""Stands in for GCC under Wine, by running Debian's cross compiler for Windows.

Wine starts a Linux program but cannot wait for it, so its input and its results go through files.
"""

import ctypes
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_unix_name = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_wchar_p)(
    ("wine_get_unix_file_name", ctypes.CDLL("kernel32"))
)


def on_linux(word: str) -> str:
    return _unix_name(word).decode() if Path(word).is_absolute() else word


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "input").write_bytes(sys.stdin.buffer.read())
    command = shlex.join(["x86_64-w64-mingw32-gcc", *map(on_linux, sys.argv[1:])])
    lines = [
        f"cd {shlex.quote(on_linux(name))}",
        f"PATH=/usr/bin {command} <input >output 2>errors",
        "echo $? >draft && mv draft status",
    ]
    (folder / "script").write_bytes("\n".join(lines).encode())
    subprocess.run(["start.exe", "/unix", "/bin/sh", on_linux(str(folder / "script"))], check=True)
    while not (folder / "status").exists():
        time.sleep(0.02)
    sys.stdout.buffer.write((folder / "output").read_bytes())
    sys.stderr.buffer.write((folder / "errors").read_bytes())
    sys.exit(int((folder / "status").read_bytes()))
