"""An Aggregation says which reducers a call runs, and how each result is read from their states.

It follows from the options and dtypes alone, so it is built once and cached. states.pyx has the
tables for one shape.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport (
    BFLOAT16, BOOL, FLOAT64, INT64, MAX_REDUCTIONS, REPRODUCIBLE, UINT8, Finalize, Reduction,
    item_size,
)
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._core.reducers cimport REDUCERS

from ctensor._core.reducers import RESULTS, reducer_of
from ctensor._indexed import ops

cnp.import_array()

cdef enum:
    MOST_CACHED = 512
    MOST_FOR_A_KEY = 64

# By op, or by op and options: the Aggregations for each set of dtypes, `skipna` and `summation`.
cdef dict cache = {}
cdef object ZERO = 0


cpdef Aggregation aggregation_for(
    op, int values, int weights, int product, dtype, fill_value, skipna, ddof, min_count,
    out_dtypes, int summation,
):
    """The Aggregation for a call's options, which are checked when they are first seen.

    `values`, `weights` and their `product` are dtype codes; the last two are -1 without weights.
    """
    if not (0 <= values <= BFLOAT16 and -1 <= weights <= BFLOAT16 and -1 <= product <= BFLOAT16):
        raise ValueError("expected dtype codes")
    cdef bint skips = skipna
    if (
        type(op) is str and dtype is None and fill_value is None and out_dtypes is None
        and is_zero(ddof) and is_zero(min_count)
    ):
        key = op
    else:
        key = key_of((op, dtype, fill_value, ddof, min_count, out_dtypes), 2)
    cdef int number = values | (weights + 1) << 4 | (product + 1) << 8 | skips << 12
    number |= summation << 13
    cdef tuple known = cache.get(key, ())
    for found in known:
        if (<Aggregation> found).cache_number == number:
            return <Aggregation> found

    statistics = ops.read_statistics(
        ops.read_ops(op), dtype_of(values), None if weights < 0 else dtype_of(weights),
        None if product < 0 else dtype_of(product), dtype, fill_value, min_count, out_dtypes,
        summation,
    )
    found = Aggregation(statistics, dtype_of(values), skips, ops.read_ddof(ddof))
    if key is not None:
        if len(cache) >= MOST_CACHED:
            cache.clear()
        (<Aggregation> found).cache_number = number
        cache[key] = (found, *known[: MOST_FOR_A_KEY - 1])
    return <Aggregation> found


cdef inline bint is_zero(object option) noexcept:
    return option is ZERO  # any other zero only takes the longer key


cdef object key_of(object option, int depth):
    """A key that only options with the same meaning share, or None if the option could change.

    Sequences nested more than `depth` deep have no key, since a list may contain itself.
    """
    cdef type kind = type(option)
    if depth and (kind is tuple or kind is list):
        keys = tuple([key_of(item, depth - 1) for item in option])
        return None if None in keys else (kind, keys)
    if kind is float:  # -0.0 equals 0.0, and NaN does not equal itself
        return kind, option.hex()
    if option is None or kind in (str, int, bool, type) or isinstance(option, cnp.dtype):
        return kind, option
    if isinstance(option, cnp.number):
        return kind, option.tobytes()
    return None


@cython.final
cdef class Output:
    """How one result is read from the tables."""


cdef Output new_output(statistic, double ddof):
    cdef Output output = Output.__new__(Output)
    cdef Finalize* work = &output.work
    cdef cnp.ndarray fill
    reducer = statistic.reducer
    output.statistic, output.checks_fit = statistic, len(statistic.must_fit)
    output.dtype = code_of(statistic.dtype)
    output.casts = () if statistic.stored == statistic.dtype else (statistic.stored,)
    if output.dtype == BFLOAT16:  # kernels do not compute with it
        output.dtype, output.casts = FLOAT64, (statistic.dtype, *output.casts)
    work.reducer, work.result = reducer.id, RESULTS.index(statistic.result)
    work.result_dtype = REDUCERS[work.reducer].result_dtypes[work.result]
    if work.result_dtype == REDUCERS[work.reducer].value_dtype:
        work.result_dtype = code_of(reducer.dtype)  # signed values may share an unsigned reducer
    work.dtype = UINT8 if output.dtype == BOOL else output.dtype
    work.ddof, work.count_result = ddof, -1
    # A plain number cannot record a negative weight, and looking for one waits for the GPU.
    work.weighted = reducer.weighted and not REDUCERS[work.reducer].in_cell
    if statistic.fill is not None:
        fill = statistic.fill.astype(dtype_of(output.dtype))
        memcpy(work.fill, cnp.PyArray_DATA(fill), item_size(work.dtype))
        work.min_count = statistic.min_count
        if statistic.own_count is not None:
            work.count_result = RESULTS.index(statistic.own_count)
    return output


@cython.final
cdef class Aggregation:
    """The reducers that one pass runs, and how results are read from their states. Immutable."""

    def __cinit__(
        self, statistics, values, bint skipna=False, double ddof=0, int form=SINGLE_VALUES
    ):
        cdef Output output
        self.arguments = tuple(statistics), values, skipna, ddof, form
        self.variants = [None] * (EXTREMES + 1)
        self.skip_nan = skipna and values.kind in "fc" and form != EXTREMES
        self.only_extremes = values.kind == "f" and all([
            statistic.op in ("min", "max") and statistic.min_count == 1 for statistic in statistics
        ])
        self.ops = tuple([statistic.op for statistic in statistics])
        self.dtypes = tuple([statistic.dtype for statistic in statistics])

        if form in (SINGLE_VALUES, CENTRED):
            statistics = ops.fused(statistics, "centred summary" if form == CENTRED else "summary")
        elif form == EXTREMES:
            statistics = ops.with_own_emptiness(statistics, values, skipna)
        elif form != ANY_ORDER:
            statistics = ops.with_plain_states(statistics, values, form == WHOLE_ROWS)
        statistics = ops.with_shared_count(statistics)
        counter = reducer_of("count", ops.WIDE[values.kind])
        reducers = [statistic.reducer for statistic in statistics]
        reducers += [counter for statistic in statistics if statistic.needs_counter]
        reducers = list(dict.fromkeys(reducers))
        tables = {}
        if form == WHOLE_ROWS and counter in reducers and len(reducers) > 1:
            reducers.remove(counter)
            tables[counter], self.bin_counting = BIN_COUNTS, COUNTING
        if len(reducers) > MAX_REDUCTIONS:
            raise ValueError(f"one pass runs at most {MAX_REDUCTIONS} reducers")

        self.reducers, self.table_count = tuple(reducers), len(reducers)
        for k, reducer in enumerate(reducers):
            tables[reducer] = k
            self.reductions[k] = Reduction(reducer.id, reducer.weighted, NULL)
            is_plain = REDUCERS[<int> reducer.id].in_cell and reducer != counter
            self.table_dtypes[k] = code_of(reducer.dtype) if is_plain else INT64
            self.cell_bytes += REDUCERS[<int> reducer.id].state_size
            self.reports_overflow |= REDUCERS[<int> reducer.id].reports_overflow
            self.has_summary |= reducer.name == "summary"
            self.spills |= REDUCERS[<int> reducer.id].spills

        self.outputs = []
        read_later = {BIN_COUNTS}
        for statistic in reversed(statistics):
            output = new_output(statistic, ddof)
            output.table = tables[statistic.reducer]
            is_counted = statistic.needs_counter or output.table == BIN_COUNTS
            output.counter = tables[counter] if is_counted else NO_TABLE
            output.in_place = (
                output.table not in read_later and REDUCERS[output.work.reducer].in_cell
                and output.work.dtype == self.table_dtypes[output.table]
            )
            read_later.update([output.table, output.counter])
            self.outputs.insert(0, output)

    def __reduce__(self):
        return Aggregation, self.arguments

    cdef Aggregation variant(self, int form):
        with cython.critical_section(self):
            found = self.variants[form]
        if found is None:
            found = Aggregation(*self.arguments[:4], form)
            with cython.critical_section(self):
                self.variants[form] = found
        return <Aggregation> found

    cpdef Aggregation for_rows(self, int64_t before, int64_t after, bint masked_by_element):
        """The fastest form for updates that span so many cells before and after the bins."""
        if (before > 1 or after > 1) and not (self.skip_nan or masked_by_element):
            return self.variant(WHOLE_ROWS)
        # Four series or more are folded side by side, by the same vector loops as rows.
        return self.variant(ROWS_WITH_GAPS) if after > 1 or before >= 4 else self

    def for_any_order(self):
        """The form whose extremes keep positions, to settle ties between interleaved parts."""
        return self.variant(ANY_ORDER)

    def for_parts(self):
        """The same form, with products that do not overflow or underflow between merged parts."""
        return Aggregation(ops.with_scaled_products(self.arguments[0]), *self.arguments[1:])

    def for_one_call(self):
        """The same form with smaller exact sums, which cannot be taken, merged or pickled."""
        return Aggregation(ops.with_compact_sums(self.arguments[0]), *self.arguments[1:])

    @property
    def statistics(self):
        """With the reducers that really run."""
        return [(<Output> output).statistic for output in self.outputs]

    def with_statistics(self, statistics):
        """One with the same options that runs these very reducers. Only a count may share one."""
        return Aggregation(statistics, *self.arguments[1:4], ANY_ORDER)


cdef Aggregation COUNTING = aggregation_for(
    "count", INT64, -1, -1, None, None, False, 0, 0, None, REPRODUCIBLE
)
