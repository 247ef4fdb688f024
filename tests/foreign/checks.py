"""What must hold when one of a call's operands is another library's array.

Each check yields, for each place where it tried one, RIGHT, REFUSED, or what went wrong.
"""

import itertools

import numpy as np

from tests.foreign.calls import agree, contents

RIGHT, REFUSED = "right", "refused"


def outcome(call, replaced):
    """The result and what the operands hold afterwards, or the exception."""
    arrays = call.arrays()
    for at, make in replaced.items():
        arrays[at] = make(arrays[at])
    try:
        result = contents(call.run(arrays))
    except Exception as error:
        return error
    return result, [contents(array)[0] for array in arrays]


def verdict(found, expected, allowed=()):
    if isinstance(found, Exception):
        return REFUSED if isinstance(found, allowed) else repr(found)
    if isinstance(expected, Exception):
        return REFUSED if isinstance(expected, allowed) else repr(expected)
    return RIGHT if all(map(agree, found, expected)) else "a different result"


def hiding(mask_with, junk):
    def make(array):
        mask = np.arange(array.size).reshape(array.shape) == min(1, array.size - 1)
        fill = junk[array.dtype.kind in "iu"] if array.dtype != bool else junk[0] > 0
        return mask_with(np.where(mask, fill, array).astype(array.dtype), mask=mask)

    return make


def hidden_values_do_not_matter(call, mask_with, fits=lambda array: True):
    """A masked scalar reads as NaN where a Python number is wanted, and may be refused as that."""
    for at in call.positions():
        if fits(given := call.arrays()[at]):
            low, high = (
                outcome(call, {at: hiding(mask_with, x)}) for x in [(-50.25, 0), (37.5, 2)]
            )
            yield at, verdict(low, high, TypeError if given.ndim else (TypeError, ValueError))


def acts_as_an_ndarray(call, convert, fits=lambda array: True, as_ndarray=np.asarray):
    """Operands that the call writes are left out."""
    for at in call.positions():
        if fits(given := call.arrays()[at]):
            expected = outcome(call, {at: as_ndarray})
            if isinstance(expected, Exception):
                continue
            if agree([expected[1][at]], contents(as_ndarray(given))):
                yield at, verdict(outcome(call, {at: convert}), expected)


def encodings_agree(call, first, second):
    for at in call.positions():
        if call.arrays()[at].shape == (3,) and call.arrays()[at].dtype.kind != "c":
            found, expected = outcome(call, {at: first}), outcome(call, {at: second})
            if isinstance(found, Exception) and isinstance(expected, Exception):
                yield at, REFUSED
            elif isinstance(found, Exception) or isinstance(expected, Exception):
                yield at, "only one is refused"
            else:
                yield at, verdict(found[:1], expected[:1])


def gradients_are_not_dropped(call, parameter):
    """A tensor that requires grad is refused, unless its values play no part."""
    for at in call.positions():
        if call.arrays()[at].dtype.kind in "fc":
            if isinstance(outcome(call, {at: lambda x: parameter(x).detach()}), Exception):
                continue
            found = outcome(call, {at: parameter})
            if isinstance(found, Exception):
                yield at, REFUSED if "detach()" in str(found) else repr(found)
                continue
            other = outcome(call, {at: lambda x: parameter(x * -3.5)})
            is_unused = not isinstance(other, Exception) and agree(found[0], other[0])
            yield at, RIGHT if is_unused else "no gradient"


def shifted(array):
    return np.roll(array, 1, tuple(range(array.ndim)))


def is_matched(call, at, others, expected):
    """Whether shifting an operand changes the result, and shifting some others too undoes that."""

    def is_unchanged(moved, arrange):
        found = outcome(call, dict.fromkeys(moved, shifted))
        if isinstance(found, Exception):
            return False
        written = [k for k in range(len(found[1])) if k not in (at, *others)]
        sides = ([*side[0], *(side[1][k] for k in written)] for side in (found, expected))
        return agree(*([arrange(array) for array in side] for side in sides))

    groups = [group for n in (1, 2, 3) for group in itertools.combinations(others, n)]
    return any(
        not is_unchanged([at], arrange)
        and any(is_unchanged([at, *group], arrange) for group in groups)
        for arrange in (np.asarray, lambda array: np.sort(array.round(9), None))
    )


def labels_must_agree(call, labelled):
    """Equal labels change nothing, and operands that are matched are refused if theirs differ.

    `labelled(array, step=1)` numbers each axis in steps of that size.
    """
    given, expected = call.arrays(), outcome(call, {})
    read = [at for at in call.positions() if given[at].shape in ((3,), (3, 3))]
    if len(read) < 2 or isinstance(expected, Exception):
        return
    read = [at for at in read if agree([expected[1][at]], contents(given[at]))]
    read = [at for at in read if verdict(outcome(call, {at: labelled}), expected) == RIGHT]
    alike = dict.fromkeys(read, labelled)
    yield None, verdict(outcome(call, alike), expected)
    for at in read:
        found = outcome(call, alike | {at: lambda x: labelled(x, -1)})
        if isinstance(found, ValueError) and "align" in str(found):
            yield at, REFUSED
        elif is_matched(call, at, [other for other in read if other != at], expected):
            yield at, "labels ignored"


def integers_are_not_rounded(call, column):
    """With a null beside it, 2**53 + 1 must be refused, unless its value plays no part."""
    for at in call.positions():
        if call.arrays()[at].shape != (3,):
            continue
        found = outcome(call, {at: lambda _: column([2**53 + 1, None, 1])})
        if isinstance(found, Exception):
            yield at, REFUSED
        else:
            other = outcome(call, {at: lambda _: column([2**53, None, 1])})
            small = outcome(call, {at: lambda _: column([7, None, 1])})
            is_exact = any(
                not np.array_equal(*pair, True) for pair in zip(found[0], other[0], strict=True)
            )
            yield at, RIGHT if is_exact or agree(found[0], small[0]) else "rounded"


def units_are_not_mixed(call, quantity):
    """One operand in kilometres instead of metres may only scale each result by a power of 1000."""
    floats = [at for at in call.positions() if call.arrays()[at].dtype.kind == "f"]
    if len(floats) < 2:
        return
    metres = {at: lambda x: quantity(x, "m") for at in floats}
    expected = outcome(call, metres)
    if isinstance(expected, Exception):
        return
    for at in floats:
        found = outcome(call, metres | {at: lambda x: quantity(x / 1000, "km")})
        if isinstance(found, Exception):
            yield at, REFUSED
            continue
        alike = len(found[0]) == len(expected[0]) and all(
            any(agree([a * 1000.0**power], [b]) for power in (0, 1, -1, 2, -2, 3, -3))
            for a, b in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True)
        )
        yield at, RIGHT if alike else "mixed units"
