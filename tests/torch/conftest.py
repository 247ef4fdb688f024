import pytest

import ctensor as ct


@pytest.fixture
def place(device, monkeypatch, torch):
    """PyTorch's device. For a pretend GPU it is the CPU, and the bridge copies."""
    if device == "cpu" or torch.cuda.is_available():
        return device
    from ctensor.torch import _bridge, _eager, _operator, _plans

    def to_torch(tensor):
        return torch.from_numpy(tensor.cpu().numpy())

    monkeypatch.setattr(_eager, "suits", lambda *_: False)
    monkeypatch.setattr(_bridge, "as_tensor", lambda array: ct.asarray(array).to(device))
    monkeypatch.setattr(_operator, "hand_over", lambda result, ours: result.copy_(to_torch(ours)))
    monkeypatch.setattr(_plans, "theirs", lambda tensor: torch.from_dlpack(tensor.cpu()))
    return "cpu"


@pytest.fixture
def normal(rng, place, torch):
    def make(*shape, dtype=torch.float64):
        parts = torch.from_numpy(rng.normal(size=(*shape, 2)))
        values = torch.view_as_complex(parts) if dtype.is_complex else parts[..., 0]
        return values.to(place, dtype).clone().requires_grad_()

    return make


@pytest.fixture
def labels(rng, place, torch):
    """Groups 1 and 4 stay empty."""
    return lambda shape: torch.tensor(rng.choice([0, 2, 3], shape), device=place)


@pytest.fixture
def graph(device):
    from tests.torch.support import DST, NODES, SRC

    return ct.Plan(DST, NODES, source=SRC, mode="drop").to(device)
