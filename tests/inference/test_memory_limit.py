import numpy as np
import pytest

from mi_prob._support import memory

UNLIMITED = str(2**63 - 4096)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"memory.max": "1000\n"}, 1000),
        ("0::/slurm/job/step\n", {"slurm/job/step/memory.max": "max\n", "slurm/job/memory.max": "2000\n"}, 2000),
        ("0::/a\n", {"a/memory.max": "max\n", "b/memory.max": "5\n"}, np.inf),
        ("5:cpu:/b\n4:memory:/docker/c0ffee\n", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
        ("4:memory:/a\n", {"memory/a/memory.limit_in_bytes": "40", "memory/memory.limit_in_bytes": UNLIMITED}, 40),
        (None, {}, np.inf),
    ],
    ids=["container", "scheduler", "no limit", "container, version 1", "scheduler, version 1", "not Linux"],
)
def test_the_limit_is_the_least_of_the_process_and_the_groups_above_it(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name in filter(files.get, files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(files[name])
    assert memory.cgroup_bytes(tmp_path) == expected


def test_a_matrix_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_bytes", lambda: 2**27)
    with pytest.raises(MemoryError, match=r"need 0.2 GiB.*container or job is limited to 0.1 GiB"):
        memory.aligned_zeros(2**15, 2**10)
