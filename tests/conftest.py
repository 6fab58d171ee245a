import gc
import os

# Before NumPy and torch load: the tests run one process a core.
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("repeatable")


def pytest_collection_finish():
    # Or each full collection would walk all of torch's objects.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graph_device(request, monkeypatch):
    """A device that captures graphs. On the CPU a recording stands in for CUDA's."""
    from recorded_graph import RecordedGraph

    from mcwm_agents.nn import graphs, kernel

    if request.param == "cpu":
        monkeypatch.setitem(graphs.GRAPHS, "cpu", RecordedGraph)
        monkeypatch.setattr(kernel, "library", None)
    return request.param


@pytest.fixture
def no_figures(monkeypatch):
    for module in ("curves", "figures", "score_figures"):
        monkeypatch.setattr(f"mcwm_agents.zoo.report.{module}.pictures", lambda *args: ())
