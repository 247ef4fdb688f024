"""Valid calls of every public function and method, found by trying common forms of arguments."""

import ast
import contextlib
import functools
import inspect
import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

import ctensor as ct


def names(text):
    return set(text.split())


# Capitals are matrices. A form gets its own copy of each, scaled a little if it holds floats.
ARRAYS = {
    "s": np.array(0.75),
    "v": np.array([0.25, 0.5, 0.875]),
    "V": np.array([[0.875, 0.25, 0.125], [0.25, 0.75, 0.375], [0.125, 0.375, 0.625]]),
    "W": np.arange(1.0, 28).reshape(3, 3, 3) / 32,
    "c": np.array([1 + 2j, 0.5j, 2]),
    "i": np.array([2, 1, 0]),
    "I": np.array([[2, 1, 0], [0, 0, 1], [1, 2, 2]]),
    "p": np.array([0, 1, 2, 3]),
    "o": np.array([0, 2, 3]),
    "u": np.array([2, 1, 0], np.uint8),
    "b": np.array([True, True, False]),
    "B": np.array([[True, True, False]] * 3),
}
# Each word is an array, a list of them in brackets, a tuple of them in parentheses, or a literal.
FORMS = """
    v | V | W | i | b | u | c | s | [vv] | [VV] | (ii) | v v | V V | V v | v V | W W | i i | b b
    | s s | v s | V s | v i | V I | i v | b v | v b | v 0 | v 1 | v 2 | V 0 | V 1 | W 1 | i 3 | 3 s
    | 3 v | v v v | V V V | V V v | v V v | V v v | W W W | V i v | v s s | s s s | s s 3 | v i v
    | v b v | v b s | b v v | v 0 i | v i 0 | V 0 1 | v 0 1 | v 0 1 1 | V 0 1 1 | v 0 i v | v 0 i s
    | v i v 0 | v 0 i v 'sum' | v 0 i v 'mean' | v (i) v | v v v v | v v v s s | v v s | V i V i
    | i [vvv] | [bb] [vv] | v [bb] [ss] | (ii) (3,3) | 'i,i' v v | V 0 (3,1) | v (3,) (1,)
    | V (1,0) | V (9,) | p i v (3,3) | I v (3,3,3) | i V (3,3) | i i (3,3) | V (vv) v | v 1 v
    | v 'f4' | o | v v i | V v v
"""
KEYWORDS = {
    "weights": "v", "where": "b", "source": "i", "initial": "s", "prepend": "v", "append": "v",
    "bins": "v", "fill_value": "s", "min": "s", "max": "s", "origin": "s", "spacing": "s",
    "range": "(ss)", "x": "v", "mean": "s", "sorter": "i", "to_end": "v", "atol": "s",
}  # fmt: skip
# They take no array's values: settings, files, dtypes, classes that describe, and plain sizes.
UNSWEPT = names("""
    Generator Size Storage apply_along_axis apply_over_axes bartlett blackman broadcast_shapes
    can_cast device dtype empty empty_like errstate finfo frombuffer fromfile fromfunction
    from_scipy genfromtxt get_default_dtype get_include get_num_threads get_printoptions geterr
    hamming hanning iinfo initial_seed isdtype issubdtype load loadtxt manual_seed ndindex no_grad
    printoptions promote_types register_einops save savetxt savez savez_compressed
    set_default_dtype set_default_tensor_type set_num_threads set_printoptions seterr show_config
    eye identity randint randperm fromiter view_as_complex iscomplexobj isrealobj
    Aggregator vectorize ValuesAndIndices ndarray tofile dump new_empty setflags data_ptr
""")
PRODUCTS = {
    "matmul",
    "matvec",
    "rmatvec",
    "matmat",
    "multiply",
    "__matmul__",
    "__rmatmul__",
    "__add__",
    "__mul__",
}
OPERATORS = "add sub mul truediv matmul pow lt eq and_ iadd isub imul getitem setitem"


class Call(NamedTuple):
    """A function, a form that it takes, and whether its first argument must be a tensor."""

    function: Any
    words: tuple[str, ...]
    keyword: str | None
    is_method: bool

    def __str__(self):
        *positional, last = self.words
        return " ".join([*positional, f"{self.keyword}={last}" if self.keyword else last])

    def letters(self):
        return [x for word in self.words if is_arrays(word) for x in word.strip("[]()")]

    def arrays(self):
        """New operands, in the order in which they appear."""
        bases = [ARRAYS[letter] for letter in self.letters()]
        return [
            np.array(x * (1 + k / 16) if x.dtype.kind == "f" else x) for k, x in enumerate(bases)
        ]

    def positions(self):
        """Which operands may be another library's."""
        return range(self.is_method, len(self.letters()))

    def run(self, arrays):
        supply = iter([ct.asarray(arrays[0]), *arrays[1:]] if self.is_method else arrays)
        args = [build(word, supply) for word in self.words]
        keywords = {self.keyword: args.pop()} if self.keyword else {}
        ct.manual_seed(0)
        return self.function(*args, **keywords)


def is_arrays(word):
    return word.strip("[]()").isalpha()


def build(word, supply):
    if not is_arrays(word):
        return literal(word)
    items = [next(supply) for _ in word.strip("[]()")]
    return {"[": items, "(": tuple(items)}.get(word[0], items[0])


literal = functools.cache(ast.literal_eval)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def streamed(index, values=1, **options):
    return ct.Aggregator(3).update(index, values, **options).result()


def public_callables():
    """By name: each callable, and whether it is a method."""
    found = {name: (getattr(ct, name), False) for name in ct.__all__}
    for module in "linalg", "fft":
        space = getattr(ct, module)
        found |= {f"{module}.{name}": (getattr(space, name), False) for name in space.__all__}
    for name in "reduce", "accumulate", "reduceat", "outer", "at":
        for ufunc in "add", "hypot":
            found[f"{ufunc}.{name}"] = getattr(getattr(ct, ufunc), name), False
    for name in "from_keys", "from_offsets":
        found[f"Plan.{name}"] = getattr(ct.Plan, name), False
    found["Aggregator.update"] = streamed, False
    found["Plan.gather"] = ct.Plan([2, 1, 1], 3).gather, False
    found["SparsePattern.assemble"] = ct.SparsePattern([0, 1, 1], [0, 2, 2], (3, 3)).assemble, False
    matrix = ct.tensor(ARRAYS["V"]).to_csr()
    for name in PRODUCTS & set(dir(matrix)):
        found[f"CSRTensor.{name}"] = getattr(matrix, name), False
    for name in OPERATORS.split():
        found[f"operator.{name}"] = getattr(operator, name), True
    for name in dir(ct.Tensor):
        if name[0] != "_" and inspect.isfunction(member := inspect.getattr_static(ct.Tensor, name)):
            found[f"Tensor.{name}"] = member, True
    first_names = {id(function): name for name, (function, _) in reversed(found.items())}
    return {
        name: pair
        for name, pair in found.items()
        if callable(pair[0])
        and first_names[id(pair[0])] == name
        and name.rpartition(".")[2] not in UNSWEPT
        and not (isinstance(pair[0], type) and issubclass(pair[0], np.generic))
    }


def works(call):
    try:
        return call.run(call.arrays()) is not NotImplemented
    except Exception:
        return False


def leaves_gaps(function):
    """Whether `where=` without `out=` leaves some of the result unset, as it does in a ufunc."""
    name = getattr(function, "__name__", "").rstrip("_")
    return name in ("clip", "clamp", "outer", "fix") or isinstance(
        getattr(ct, name, None), type(ct.add)
    )


def calls_of(function, is_method):
    """Forms that work, each of which puts an array where no earlier one has put that kind."""
    calls, seen = [], set()
    with quietly():
        for form in FORMS.split("|"):
            call = Call(function, tuple(form.split()), None, is_method)
            if is_method and not call.words[0].isalpha():
                continue
            places = {
                (at, len(word) > 1, ARRAYS[word.strip("[]()")[0]].dtype.kind == "f")
                for at, word in enumerate(call.words)
                if is_arrays(word) and at >= is_method
            }
            if places - seen and works(call):
                calls.append(call)
                seen |= places
        for keyword, word in KEYWORDS.items():
            if keyword == "where" and leaves_gaps(function):
                continue
            extended = (
                Call(function, (*x.words, word), keyword, is_method)
                for x in calls[:4]
                if not x.keyword
            )
            calls += [call for call in [next(filter(works, extended), None)] if call]
    return calls


def contents(value):
    """Everything visible in a result, as a list of arrays in which masked elements are NaN."""
    if isinstance(value, ct.CSRTensor | ct.COOTensor | ct.RowTensor):
        return contents(value.to_dense())
    if isinstance(value, ct.SparsePattern):
        return contents(value.assemble(np.ones(3)))
    if isinstance(value, ct.Plan):
        return contents((value.counts, value.keys))
    if isinstance(value, getattr(ct, "Bins", ())):
        return contents((value.edges, ct.aggregate(value)))
    if isinstance(value, tuple | list) or hasattr(value, "__next__"):
        return [array for item in value for array in contents(item)]
    if value is None or isinstance(value, str | bytes | np.dtype | ct.Storage):
        return [np.array(float(hash(str(value)) % 2**20))]
    if hasattr(value, "detach") and not isinstance(value, ct.Tensor):
        value = value.detach().resolve_neg().numpy()
    value = getattr(value, "magnitude", value)
    hidden = getattr(value, "mask", False) if isinstance(value, np.ndarray) else False
    array = np.asarray(value)
    if array.dtype == np.int64:  # large ones would round to their neighbours
        array = np.where(array > 2**52, array % 1024 + 2**20, array)
    return [np.where(hidden, np.nan, array.astype(complex))]


def agree(first, second):
    return len(first) == len(second) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-9, 1e-12, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )
