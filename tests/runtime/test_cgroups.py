"""The thread count and the memory cache under the limits of control groups, in mock folders."""

import os

import pytest

from npugen.runtime import _native

MIB = 1 << 20
V2 = "30 20 0:26 {top} /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 30 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 30 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw master:5 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 30 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "34 30 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def system(root, version, group, limits, top="/"):
    """`limits` has, by folder below the mount, microseconds in 100,000 and bytes. None is none."""
    mounts = (V1 if version == 1 else V2).format(top=top)
    groups = f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n3:memory:{group}\n0::/\n"
    files = {
        "proc/self/mountinfo": "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts,
        "proc/self/cgroup": groups if version == 1 else f"0::{group}\n",
    }
    for folder, (quota, memory) in limits.items():
        own = {
            f"{folder}/cpu.max": f"{quota or 'max'} 100000",
            f"{folder}/memory.max": memory or "max",
        }
        if version == 1:
            own = {
                f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota or -1,
                f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
                f"memory/{folder}/memory.limit_in_bytes": memory or 9223372036854771712,
            }
        files |= {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in own.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return _native.usable_cores(root), _native.cache_limit(root)


def unlimited():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return len(os.sched_getaffinity(0)), min(memory // 16, 1 << 30)


TIGHT, LOOSE, NONE = (50_000, 64 * MIB), (6_400_000, 512 * MIB), (None, None)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("group", "limits", "top"),
    [
        ("/", {".": TIGHT}, "/"),
        ("/pods/a", {".": NONE, "pods": LOOSE, "pods/a": TIGHT}, "/"),
        ("/pods/a/b", {"pods": TIGHT, "pods/a": NONE, "pods/a/b": LOOSE}, "/"),
        ("/docker/1f", {".": TIGHT}, "/docker/1f"),
        ("/docker/1f/job", {".": LOOSE, "job": TIGHT}, "/docker/1f"),
        (r"/a\x2db c:d/job", {"job": TIGHT}, r"/a\134x2db\040c:d"),
    ],
)
def test_the_tightest_group_above_the_process_counts(tmp_path, version, group, limits, top):
    assert system(tmp_path, version, group, limits, top) == (1, 4 * MIB)


@pytest.mark.parametrize("version", [1, 2])
def test_other_groups_do_not_count(tmp_path, version):
    limits = {"mine": NONE, "mine/child": TIGHT, "other": TIGHT}
    assert system(tmp_path, version, "/mine", limits) == unlimited()


@pytest.mark.parametrize("version", [1, 2])
def test_part_of_a_core_gets_a_thread(tmp_path, version):
    cores, _ = system(tmp_path, version, "/", {".": (150_000, None)})
    assert cores == min(2, unlimited()[0])


def test_a_system_without_groups_has_no_limits(tmp_path):
    assert (_native.usable_cores(tmp_path), _native.cache_limit(tmp_path)) == unlimited()
