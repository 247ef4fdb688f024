"""What `help` says of Tensor, and that the type checkers' sample program is a real one."""

import inspect

import ctensor as ct
from tests.release import surface
from tests.support import check_each
from tests.typecheck import program

METHODS = [n for n in dir(ct.Tensor) if n[0] != "_" and callable(getattr(ct.Tensor, n))]


def test_the_sample_program_runs():
    assert program.correct() is None


def test_tensor_is_one_class_over_its_compiled_base():
    assert [c.__name__ for c in ct.Tensor.__mro__] == ["Tensor", "TensorBase", "Strided", "object"]


def test_a_method_has_a_public_name_and_real_parameters():
    def check(name):
        method = getattr(ct.Tensor, name)
        assert "._" not in method.__module__
        assert hasattr(ct.Tensor, method.__name__) or hasattr(ct, method.__name__)
        if surface.parameters(method) is not None:
            kinds = [p.kind.name for p in inspect.signature(method).parameters.values()]
            assert kinds[-2:] != ["VAR_POSITIONAL", "VAR_KEYWORD"] or len(kinds) > 3

    check_each(check, METHODS)
