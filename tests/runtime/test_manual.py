import pytest
from support import recipe, run_python


@pytest.mark.frameworks
def test_the_examples_run_with_dask_on_worker_processes(bundled, tmp_path):
    pytest.importorskip("distributed")
    lib = bundled("softmax", "nearest_centroid", "channel_mean", "linear")
    (tmp_path / "generated").symlink_to(lib.build_folder.path)
    printed = run_python(recipe("python.md", "python"), cwd=tmp_path, timeout=300)
    assert "channel_mean-2-" in printed
