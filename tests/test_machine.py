import os

import psutil
import pytest

from tensorlib import machine

PHYSICAL = psutil.virtual_memory().total
VERSION_1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/"
CASES = {
    "no_groups": (None, {}, 16, PHYSICAL),
    "v2": ("0::/", {"cpu.max": "150000 100000", "memory.max": "1000"}, 2, 1000),
    "v2_unlimited": ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16, PHYSICAL),
    "v2_limits_above": (
        "0::/job/step",
        {"job/cpu.max": "5000 100000", "job/memory.max": "700", "job/step/memory.max": "900"},
        1,
        700,
    ),
    "v1_own_group_as_root": (
        VERSION_1,
        {
            "cpu/cpu.cfs_quota_us": "300000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000",
        },
        3,
        2000,
    ),
    "v1_unlimited": (
        VERSION_1,
        {
            "cpu/docker/abc/cpu.cfs_quota_us": "-1",
            "cpu/docker/abc/cpu.cfs_period_us": "100000",
            "memory/docker/abc/memory.limit_in_bytes": "9223372036854771712",
        },
        16,
        PHYSICAL,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_containers_limits_are_heeded(case, tmp_path, monkeypatch):
    membership, files, processors, memory = CASES[case]
    for name, text in ({**files, "membership": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    assert (machine.processors(), machine.memory_bytes()) == (processors, memory)
