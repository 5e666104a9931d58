import psutil
import pytest

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import memory

MB = 1 << 20


@pytest.mark.parametrize(
    ("membership", "top", "limit", "use", "cache"),
    [
        ("0::/job/step", "", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/job/step",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_limit_on_any_group_above_counts(
    tmp_path, monkeypatch, membership, top, limit, use, cache
):
    job = tmp_path / top / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / limit).write_text("max\n")
    for name, text in {limit: 100 * MB, use: 90 * MB, "memory.stat": f"{cache} {30 * MB}"}.items():
        (job / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"7:cpu:/other\n{membership}\n")
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path)
    assert memory.free_memory() == 40 * MB
    with pytest.raises(InputError, match="memory"):
        memory.require_memory(50 * MB)


@pytest.mark.parametrize("processors", [None, 4])
def test_a_slurm_job_s_limit_counts(monkeypatch, processors):
    limit = psutil.Process().memory_info().rss // MB + 100
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(processors))
    monkeypatch.setenv(
        f"SLURM_MEM_PER_{'CPU' if processors else 'NODE'}", str(limit // (processors or 1))
    )
    assert memory.free_memory() == pytest.approx(100 * MB, rel=0.2)
