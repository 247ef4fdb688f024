import pytest

from bench import files


@pytest.mark.peers
def test_the_benchmark_reports_each_operation_and_leaves_no_files(tmp_path):
    pytest.importorskip("torch")
    results = list(files.measure_files(tmp_path, 3, scale=1e-4, repeat=1, pause=0))
    assert [result.work.split(",")[0] for result in results] == ["save", "load", "mmap"]
    assert all(result.ratio > 0 for result in results)
    assert not list(tmp_path.iterdir())
