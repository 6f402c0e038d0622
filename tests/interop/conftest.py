import pytest
import torch

from wingrad.interop import calls, convolution


@pytest.fixture(autouse=True)
def _seeded_torch_on_one_thread():
    """On a busy machine, OpenMP's spinning makes small ops very slow."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def kernels_run(monkeypatch):
    """The names of the ops that Wingrad computes during the test."""
    names, run = [], convolution._run

    def recording_run(op, *arrays, **attrs):
        names.append(op.name)
        return run(op, *arrays, **attrs)

    monkeypatch.setattr(convolution, "_run", recording_run)
    return names


@pytest.fixture
def any_size(monkeypatch):
    """Send even the layers that PyTorch computes faster to Wingrad, so that tests can be small."""
    monkeypatch.setattr(calls, "is_faster", lambda *_: True)


@pytest.fixture
def fresh_dynamo():
    """Past its limit of graphs for one function, Dynamo would run it eagerly."""
    torch._dynamo.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


@pytest.fixture
def translations(monkeypatch):
    """The pass of each segment that is translated during the test."""
    from wingrad.interop.compiling import segment

    passes, translate = [], segment.translate

    def recording_translate(region, *args):
        passes.append(region.kind.value)
        return translate(region, *args)

    monkeypatch.setattr(segment, "translate", recording_translate)
    return passes
