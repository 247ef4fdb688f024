import numpy as np
import pytest

import ctensor as ct
from tests.io.support import loaded, members_of, round_trip, saved, zipped
from tests.support import assert_same

VALUES = np.arange(4.0)


def saved_on(location):
    tensor = ct.tensor(VALUES)
    members = members_of(saved([tensor, tensor[1:]]))
    tag = b"X" + len(location).to_bytes(4, "little") + location.encode()
    members["archive/data.pkl"] = members["archive/data.pkl"].replace(b"X\3\0\0\0cpu", tag)
    return zipped(members)


@pytest.mark.parametrize("location", ["cuda:63", "mps:0"])
@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("map_location", [None, {"cuda:5": "cpu"}, lambda storage, location: None])
def test_a_missing_device_names_the_remedy(location, map_location, weights_only):
    with pytest.raises(RuntimeError, match=f'{location}.*map_location="cpu"'):
        loaded(saved_on(location), map_location=map_location, weights_only=weights_only)


@pytest.mark.parametrize("location", ["cpu", "cuda:63", "mps:0"])
@pytest.mark.parametrize("form", ["name", "device", "dict", "function"])
def test_each_form(location, form, device):
    forms = {
        "name": device,
        "device": ct.device(device),
        "dict": {location: device},
        "function": lambda storage, _: storage.to(device),
    }
    whole, part = loaded(saved_on(location), map_location=forms[form])
    assert whole.device == part.device == device
    assert whole.storage() is part.storage()
    assert_same(part, VALUES[1:])


@pytest.mark.parametrize("key", ["cuda", "cuda:0", ct.device(0)], ids=repr)
def test_names_of_one_device_are_equivalent(key):
    assert loaded(saved_on("cuda:0"), map_location={key: "cpu"})[0].device == "cpu"


def test_a_function_sees_each_storage_once_on_the_cpu(device):
    seen = []
    tensor = ct.tensor(VALUES, device=device)
    result = round_trip([tensor, tensor[1:]], map_location=lambda *given: seen.append(given))
    [(storage, location)] = seen
    assert (storage.device, storage.tolist(), location) == ("cpu", VALUES.tolist(), device)
    assert result[0].device == device


@pytest.mark.parametrize("extension", [".npz", ".safetensors"])
def test_formats_without_devices_count_as_cpu(extension, device):
    matrix = ct.tensor(VALUES).view(2, 2).T
    result = round_trip({"x": matrix}, extension, map_location={"cpu": device})["x"]
    assert result.device == device
    assert_same(result, matrix.numpy())


@pytest.mark.parametrize("extension", [".pth", ".npz", ".safetensors"])
def test_mistakes_are_not_blamed_on_the_file(extension):
    data = saved({"x": VALUES}, extension)
    with pytest.raises(ZeroDivisionError):
        loaded(data, map_location=lambda storage, location: 1 / 0)
    with pytest.raises(TypeError, match="Storage or None, not str"):
        loaded(data, map_location=lambda storage, location: "cpu")
    with pytest.raises(ValueError, match=r"^map_location was given"):
        loaded(data, map_location=lambda storage, location: ct.Storage(1))
    with pytest.raises(ValueError, match=r"^unknown device"):
        loaded(data, map_location="gpu")
