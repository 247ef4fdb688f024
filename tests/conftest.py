import ast
import functools
import importlib.util
import sys
import sysconfig
import zlib
from pathlib import Path

import numpy as np
import pytest

import ctensor as ct

PRETEND_BINDING = Path(__file__).parent / "cuda/pretend/binding"

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--pretend-gpu",
        action="store_true",
        help="run the GPU tests on the host build of the kernels (CTENSOR_CUDA=host)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, or --pretend-gpu")
    config.addinivalue_line("markers", "hardware: needs a real GPU")
    if config.getoption("--pretend-gpu"):
        load_pretend_binding()


def load_pretend_binding():
    """Put the host build in the CUDA extension's place. `ct.cuda.is_available()` stays False."""
    path = PRETEND_BINDING.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
    if not path.exists():
        raise pytest.UsageError("first run: CTENSOR_CUDA=host python setup.py build_ext --inplace")
    spec = importlib.util.spec_from_file_location("ctensor._cuda.binding", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def has_gpu(config):
    return config.getoption("--pretend-gpu") or ct.cuda.is_available()


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        gpus = [pytest.param("cuda:0", marks=pytest.mark.gpu)] if has_gpu(metafunc.config) else []
        metafunc.parametrize("device", ["cpu", *gpus], indirect=True)


@functools.cache
def lambdas_in(path):
    nodes = ast.walk(ast.parse(Path(path).read_bytes()))
    return sorted((n for n in nodes if isinstance(n, ast.Lambda)), key=lambda n: n.col_offset)


def pytest_make_parametrize_id(val):
    """A lambda's case is named by its body."""
    if getattr(val, "__name__", None) != "<lambda>":
        return None
    code = val.__code__
    end = max((line, column or 0) for _, line, _, column in code.co_positions() if line)
    for node in lambdas_in(code.co_filename):
        if node.lineno == code.co_firstlineno and (node.end_lineno, node.end_col_offset) >= end:
            return ast.unparse(node.body)


def pytest_collection_modifyitems(config, items):
    lacking = {
        "slow": not config.getoption("--slow") and "needs --slow",
        "gpu": not has_gpu(config) and "needs a GPU, or --pretend-gpu",
        "hardware": not ct.cuda.is_available() and "needs a real GPU",
    }
    for item in items:
        for marker, reason in lacking.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def device(request):
    """The CPU, and then the first GPU if there is one."""
    return request.param


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def threads():
    """`ct.set_num_threads`, undone after the test."""
    yield ct.set_num_threads
    ct.set_num_threads(None)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
