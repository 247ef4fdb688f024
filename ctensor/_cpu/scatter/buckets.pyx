"""Divides a scatter by partitioning its updates into buckets of cells, which threads then take.

Its total work does not grow with the threads, and in a table that no cache holds it costs less than
missing on every update. `Buckets.apply` works in rounds, each as long as the scratch allows:

1. `sort` reads a run of the updates once, without counting them first. Each goes to the next slot
   of its bucket's page, and a full page is replaced by a new one. host/paging.h has these loops.
2. `apply_buckets` folds a bucket's pages in turn, so each cell still gets its updates in order.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memchr, memset

from ctensor._core.abi cimport UINT32, Access, Operand, Scatter, item_size
from ctensor._core.reducers cimport REDUCERS
from ctensor._cpu.common.blocks cimport Block, Slice, describe_block, slice_at
from ctensor._cpu.common.check cimport are_valid
from ctensor._cpu.common.load cimport Items, Span, convert_items, moves_within_updates, negate_items
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE, GROUP, load_lines, prefetch_row
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, raw_places, resolve_places
from ctensor._cpu.common.workers cimport (
    PARTS_PER_WORKER, Part, Task, Workers, Workspace, divide_up, part_start,
)
from ctensor._cpu.scatter.choose cimport SORTED_BYTES, WIDE_ROW_BYTES
from ctensor._cpu.scatter.crowd cimport Crowd
from ctensor._cpu.scatter.divide cimport Divider
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_updates, keeps_positions, place_bytes, state_size, updates_of,
)
from ctensor._cpu.scatter.loops cimport Records, Updates, loops_of
from ctensor._cpu.scatter.operands cimport usable_as
from ctensor._cpu.scatter.paging cimport (
    ARRAYS, MOST_BUCKETS, MOST_STREAMS, ORIGINS, PLACES, SPAN, TOGETHER, VALUES, WEIGHTS, Field,
    Pages, Rule, Sorting, Streams, add_field, aim, close_page, fill_by_index, fill_by_keys,
    find_keys, next_slot, open_page,
)

cdef enum:
    BUCKET_BYTES = 1 << 17  # of a bucket's cells; smaller ones would gain less than they cost
    PRELOADED_BYTES = 2 << 20
    PAGE_SLOTS = 512        # that make up for the cost of finding a page
    SHORTEST_PAGE = 112
    SLACK_BYTES = 1 << 20   # of the spare and unfilled pages of a short task
    PAGES_PER_BUCKET = 8    # in a task, since the last one is half empty
    TASK_STRETCHES = 4      # in a task that fills most of its pages
    ENOUGH_PER_LINE = 8     # updates in a round for each cache line; more would gain nothing
    LINE_BITS = 3           # the places of a cache line, if they are 8 bytes each

cdef struct Page:
    int64_t first, count  # slots


cdef Rule ranges_for(int64_t places, int64_t count) noexcept nogil:
    cdef int low = LINE_BITS
    while places >> low >= 1 << 16:
        low += 1
    return Rule(count, 0, (count << 24) // ((places >> low) + 2), low, 24)


cdef Rule hashed_lines(int64_t most) noexcept nogil:
    """Spreads neighbouring cache lines over the buckets, which balances a skewed index."""
    cdef int bits = 1
    while 2 << bits <= most:
        bits += 1
    return Rule(1 << bits, 0, 0x9E3779B1U, LINE_BITS, 32 - bits)


cdef inline int64_t lines_in(const Fold* fold, int64_t places) noexcept nogil:
    """How many cache lines they take in one slice, counting only the first of a longer row."""
    return places * min(place_bytes(fold), CACHE_LINE) // CACHE_LINE


cdef int dtype_in_records(const Fold* fold) noexcept:
    """The dtype in which every reducer's `records` loop takes the values, or -1."""
    cdef int dtype = REDUCERS[fold.work.reductions[0].reducer].value_dtype, reducer, r
    for r in range(fold.work.reduction_count):
        reducer = fold.work.reductions[r].reducer
        if loops_of(reducer).records == NULL or REDUCERS[reducer].value_dtype != dtype:
            return -1
    if fold.access.weights.data != NULL or fold.has_gaps or fold.narrows or (
        item_size(dtype) != item_size(fold.access.stream.dtype)
    ):
        return -1
    return dtype if fold.slices.tile == fold.places.stride == 1 else -1


cdef void add_streams(
    Streams* streams, const Operand* operand, int64_t first, int64_t offset
) noexcept nogil:
    """Enough to cover its items for a block, unless they lie far apart."""
    cdef int64_t size = item_size(operand.dtype), step = operand.strides[0] * size, k
    cdef size_t start = <size_t> operand.data + offset * size + first * step
    if 0 < step <= 8 * (MOST_STREAMS - streams.count):
        for k in range(divide_up(step, 8)):
            streams.starts[streams.count] = <const char*> (start + k * 8 * BLOCK)
            streams.count += 1


cdef inline void add_operand(
    Sorting* at, int array, Items items, int64_t width, int64_t step
) noexcept nogil:
    cdef int64_t size = item_size(items.dtype)
    add_field(at, Field(
        at.pages.arrays[array], items.data, items.offsets, items.stride * size, step * size, size,
        width,
    ))


@cython.final
cdef class Buckets(Divider):
    cdef bint is_dense        # a bucket's cells are one run of memory, of short rows
    cdef bint moves_operands  # values and weights are sorted too, not found by their origins
    cdef int record_dtype     # of the values, if each lies in a record with its place; or -1
    cdef int64_t tasks, task_length  # in a round, and the updates that one sorts
    cdef int64_t task_pages          # the most that it may use
    cdef int64_t threads, crowd_bytes
    cdef uint8_t[:, ::1] sortings    # each worker's
    cdef Crowd crowd
    # The sorted round. An origin says which of its updates a slot holds.
    cdef Pages pages
    cdef int64_t first, last
    cdef Slice piece

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        cdef const Fold* fold = &self.fold
        self.threads, self.pages.limit = workers.count, fold.places.limit
        self.choose_payload()
        cdef int64_t slot_bytes = sum([self.pages.slot_bytes[k] for k in range(<int> ARRAYS)])
        self.size_rounds(updates, slot_bytes)
        self.size_pages(slot_bytes)
        self.is_dense = (
            self.method.even and self.moves_operands
            and fold.places.stride == (fold.slices.tile if fold.places.is_index else 1)
            and (fold.slices.tile == 1 or fold.slices.table_step == 1)
        )
        if self.method.crowd_count:
            self.crowd = Crowd.__new__(Crowd)
            self.crowd_bytes = self.crowd.set_up(fold, &self.method)
        return sum([rows * length for rows, length in self.scratch_shapes()])

    cdef void choose_payload(self) noexcept:
        """Decide what a slot holds. Wide rows are not worth moving."""
        cdef const Access* access = self.fold.access
        cdef int64_t row_bytes = self.fold.slices.tile * item_size(access.stream.dtype)
        cdef int64_t* sizes = self.pages.slot_bytes
        cdef bint values_differ = access.source.operand.data != NULL
        for d in range(access.update_ndim):
            values_differ |= access.stream.strides[d] != 0
        self.moves_operands = row_bytes < WIDE_ROW_BYTES and not (
            moves_within_updates(access, &access.weights)
            or moves_within_updates(access, &access.where)
        )
        self.record_dtype = -1
        if values_differ and not self.method.crowd_count:
            self.record_dtype = dtype_in_records(&self.fold)
        if self.record_dtype >= 0:  # one cache line takes an update faster than two would
            sizes[VALUES] = item_size(self.record_dtype) + sizeof(int32_t)
            return
        sizes[PLACES] = sizeof(int32_t)
        sizes[VALUES] = row_bytes if self.moves_operands and values_differ else 0
        if self.moves_operands and access.weights.data != NULL:
            sizes[WEIGHTS] = item_size(access.weights.dtype)
        if keeps_positions(self.fold.work) or not self.moves_operands:
            sizes[ORIGINS] = sizeof(uint32_t)

    cdef void size_rounds(self, int64_t updates, int64_t slot_bytes) noexcept:
        """Cut the updates into equal rounds, and those into tasks."""
        cdef const Fold* fold = &self.fold
        cdef int64_t long_tasks = self.threads * TASK_STRETCHES * self.method.stretch
        cdef bint planned = fold.access.grouping.offsets != NULL
        cdef int64_t length = min(
            max(ENOUGH_PER_LINE * lines_in(fold, fold.places.limit), PARTS_PER_WORKER * long_tasks),
            (SORTED_BYTES << planned) // slot_bytes * 9 // 10,  # last pages are not full
        )
        if self.pages.slot_bytes[VALUES] and not planned:  # the scratch stays below the values
            length = min(length, max(divide_up(fold.updates, 2 + (slot_bytes <= 8)), long_tasks))
        length = divide_up(updates, divide_up(updates, length))
        self.tasks = self.threads * max(min(length // (2 * long_tasks), PARTS_PER_WORKER), 1)
        cdef int64_t unit = self.method.stretch if self.method.crowd_count else GROUP
        self.task_length = divide_up(length, self.tasks * unit) * unit
        self.tasks = divide_up(length, self.task_length)

    cdef void size_pages(self, int64_t slot_bytes) noexcept:
        """Choose the buckets, and a page's length."""
        cdef int64_t places = self.fold.places.limit, slots = self.task_length // PAGES_PER_BUCKET
        cdef int64_t for_cache = min(
            places * place_bytes(&self.fold) // BUCKET_BYTES, slots // PAGE_SLOTS
        )
        cdef int64_t for_threads = min(
            self.threads * (2 if self.method.even else PARTS_PER_WORKER),
            (SLACK_BYTES // slot_bytes - 2 * SPAN) // SHORTEST_PAGE,
        )
        cdef int64_t count = min(max(for_cache, for_threads), MOST_BUCKETS)
        self.pages.rule = ranges_for(places, count) if self.method.even else hashed_lines(count)
        count = self.pages.rule.count
        # An odd number of cache lines makes the pages start in every set of a cache.
        slots = min(max(slots // count, SHORTEST_PAGE), BLOCK - 1) // 32 * 32 + 16
        self.pages.page_slots = slots
        self.task_pages = self.task_length // (slots - TOGETHER) + count + self.spare_pages()

    cdef inline int64_t spare_pages(self) noexcept nogil:
        """A task's first pages take a span's skipped updates, and those of crowded cells."""
        return divide_up(SPAN * (1 + (self.method.crowd_count > 0)), self.pages.page_slots)

    cdef list scratch_shapes(self):
        """Each array's rows and bytes. An extra cache line puts equal arrays in different sets."""
        cdef int64_t pages = self.tasks * self.task_pages, slots = pages * self.pages.page_slots
        cdef int64_t stretches = divide_up(self.tasks * self.task_length, self.method.stretch)
        shapes = [(1, slots * self.pages.slot_bytes[k]) for k in range(<int> ARRAYS)]
        shapes += [(1, pages), (1, pages * sizeof(uint16_t)), (self.threads, sizeof(Sorting))]
        shapes.append((stretches, self.crowd_bytes))
        return [(rows, (divide_up(size, CACHE_LINE) + 1) * CACHE_LINE) for rows, size in shapes]

    cdef int take_scratch(self, memory) except -1:
        cdef uint8_t[:, ::1] array
        cdef char* starts[<int> ARRAYS + 2]
        cdef int k
        arrays = []
        for rows, length in self.scratch_shapes():
            arrays.append(memory[: rows * length].reshape(rows, length))
            memory = memory[rows * length :]
        for k in range(ARRAYS + 2):
            array = arrays[k]
            starts[k] = <char*> &array[0, 0]
        for k in range(<int> ARRAYS):
            self.pages.arrays[k] = starts[k]
        self.pages.owners = <uint8_t*> starts[<int> ARRAYS]
        self.pages.counts = <uint16_t*> starts[ARRAYS + 1]
        self.sortings = arrays[ARRAYS + 2]
        if self.crowd is not None:
            self.crowd.tables = arrays[ARRAYS + 3]
        return 0

    cdef void apply(self, Portion portion, Workers workers) noexcept nogil:
        cdef Rule* rule = &self.pages.rule
        cdef int64_t number
        self.portion = portion
        for number in range(portion.first_slice, portion.last_slice):
            self.piece = slice_at(self.fold.access, &self.fold.slices, number)
            if not self.method.even:  # so that no cache line belongs to two buckets
                rule.skew = <size_t> self.cells_of(0) // state_size(self.fold.work, 0)
                rule.skew %= 1 << LINE_BITS
            self.last = portion.first
            while self.last < portion.last:
                self.first = self.last
                self.last = min(self.first + self.tasks * self.task_length, portion.last)
                memset(self.pages.owners, MOST_BUCKETS, self.tasks * self.task_pages)
                workers.chunks(<Task> Buckets.sort, self, self.last - self.first, self.task_length)
                if self.checks and self.failed:
                    return
                workers.chunks(
                    <Task> Buckets.apply_buckets, self, rule.count + 1,
                    divide_up(rule.count, 2 * PARTS_PER_WORKER * workers.count),
                )
                self.checks = False

    # Sorting

    cdef void sort(self, Part task, Workspace space) noexcept nogil:
        """If it `checks`, each task of the first round takes a share of the later ones."""
        cdef int64_t later = self.portion.last - self.last
        cdef int64_t tasks = divide_up(self.last - self.first, self.task_length)
        self.fill_pages(<Sorting*> &self.sortings[space.worker, 0], task, space)
        if self.checks and not are_valid(
            self.fold.access, True, self.last + part_start(later, tasks, task.number),
            self.last + part_start(later, tasks, task.number + 1), space,
        ):
            self.failed = True

    cdef void fill_pages(self, Sorting* at, Part task, Workspace space) noexcept nogil:
        """Skipped updates go to the bucket after the last, and crowded ones to the next."""
        cdef int64_t done = task.first, stretch = self.method.stretch, length, bucket
        cdef int64_t count = self.pages.rule.count
        cdef int64_t spare = task.number * self.task_pages * self.pages.page_slots
        cdef Page crowded = Page(spare + SPAN, 0)
        cdef Updates updates
        cdef Span span
        at.pages, at.next_page = self.pages, task.number * self.task_pages + self.spare_pages()
        for bucket in range(count):
            open_page(at, bucket)
        while done < task.last:
            length = min(task.last - done, stretch - done % stretch, SPAN)
            span = next_span(self.fold.access, self.first + done, self.first + done + length)
            aim(at, count, spare, SPAN + 1)
            aim(at, count + 1, crowded.first, SPAN + 1)
            self.sort_span(at, span, space)
            if self.crowd is not None and done % stretch == 0:
                self.crowd.clear(done // stretch)
            crowded.count = next_slot(at, count + 1) - crowded.first
            if crowded.count:
                updates = self.updates_in(crowded, space)
                self.crowd.apply(done // stretch, &updates, space)
            done += span.count
        for bucket in range(count):
            close_page(at, bucket)

    cdef void sort_span(self, Sorting* at, Span span, Workspace space) noexcept nogil:
        """Records in ranges need no keys as long as their places are valid, which saves a pass."""
        cdef const Access* access = self.fold.access
        cdef const char* index = raw_places(access, &self.fold.places)
        cdef int64_t size = item_size(access.indices[0].operand.dtype), done = 0
        cdef bint skips_keys = self.method.even and self.record_dtype >= 0, is_raw = index != NULL
        if is_raw:
            index += span.first * size
        else:
            index, size = self.resolve(span, space), sizeof(int64_t)
        self.find_fields(at, span, space)
        at.later.count = 0
        if not (is_raw and skips_keys):  # or else the loop requests what it reads
            self.find_streams(&at.later, span.first + span.count)
        if skips_keys:
            done = fill_by_index(at, index, size, span.count)
            if done == span.count:
                return
        if not find_keys(at, index, size, span.count) and is_raw:
            find_keys(at, self.resolve(span, space), sizeof(int64_t), span.count)
        if self.crowd is not None:
            self.crowd.mark(at.places, at.keys, span.count, self.pages.rule.count + 1)
        fill_by_keys(at, done, span.count)

    cdef const char* resolve(self, Span span, Workspace space) noexcept nogil:
        if resolve_places(self.fold.access, &self.fold.places, span, space) == SOME_INVALID:
            self.failed = True
        return <const char*> &space.places[0]

    cdef void find_fields(self, Sorting* at, Span span, Workspace space) noexcept nogil:
        cdef const int64_t* sizes = self.pages.slot_bytes
        cdef uint32_t origin = span.first - self.first, k
        cdef Block block
        at.field_count = 0
        if sizes[VALUES] or sizes[WEIGHTS]:
            describe_block(&block, self.fold.access, span, space)
        if sizes[VALUES]:
            block.stream.data += self.piece.stream_offset * item_size(block.stream.dtype)
            if self.record_dtype >= 0:
                block.stream = self.as_words(block.stream, span.count, <char*> &space.values[0])
            add_operand(at, VALUES, block.stream, self.piece.width, self.fold.slices.stream_step)
        if sizes[WEIGHTS]:
            add_operand(at, WEIGHTS, block.weights, 1, 1)
        if sizes[ORIGINS]:
            for k in range(<uint32_t> span.count):
                at.origins[k] = origin + k
            add_operand(at, ORIGINS, Items(<char*> at.origins, UINT32, 1, NULL), 1, 1)

    cdef inline Items as_words(self, Items values, int64_t count, char* buffer) noexcept nogil:
        """Dense values that a reducer takes as they are."""
        cdef bint negate = self.fold.work.negate
        if values.stride == 1 and values.offsets == NULL and not negate and (
            usable_as(values.dtype, self.record_dtype)
        ):
            return values
        convert_items(values, count, self.record_dtype, buffer, 1)
        if negate:
            negate_items(buffer, count, self.record_dtype)
        return Items(buffer, self.record_dtype, 1, NULL)

    cdef void find_streams(self, Streams* streams, int64_t first) noexcept nogil:
        """Where the operands lie from this update on."""
        cdef const Access* access = self.fold.access
        cdef int k
        if access.update_ndim > 1:
            return
        for k in range(access.index_count):
            add_streams(streams, &access.indices[k].operand, first, 0)
        if self.pages.slot_bytes[WEIGHTS]:
            add_streams(streams, &access.weights, first, 0)
        if self.pages.slot_bytes[VALUES] and access.source.operand.data == NULL:
            add_streams(streams, &access.stream, first, self.piece.stream_offset)

    # Folding

    cdef void apply_buckets(self, Part buckets, Workspace space) noexcept nogil:
        """The number after the last bucket stands for the crowded cells' tables."""
        cdef int64_t last = min(buckets.last, self.pages.rule.count), bucket, stretch
        cdef bint is_cached, loads_next = False
        for bucket in range(buckets.first, last):
            is_cached = loads_next or self.is_worth_loading(bucket)
            if is_cached and not loads_next:
                self.load_cells(bucket)
            if self.record_dtype < 0:
                self.apply_arrays(bucket, is_cached, space)
            else:
                loads_next = bucket + 1 < last and self.is_worth_loading(bucket + 1)
                self.apply_records(bucket, is_cached, loads_next)
        if self.crowd is not None and buckets.last > last:
            for stretch in range(divide_up(self.last - self.first, self.method.stretch)):
                self.crowd.merge(stretch, self.portion.cells, &self.piece)

    cdef inline Page next_page(self, int64_t bucket, int64_t* number) noexcept nogil:
        """The bucket's first page from `number` on, which then moves past it; or an empty one."""
        cdef const uint8_t* owners = self.pages.owners
        cdef const uint8_t* found = <const uint8_t*> memchr(
            owners + number[0], bucket, self.tasks * self.task_pages - number[0]
        )
        if found == NULL:
            return Page(0, 0)
        number[0] = found - owners + 1
        return Page((found - owners) * self.pages.page_slots, self.pages.counts[found - owners])

    cdef inline int64_t first_place(self, int64_t bucket) noexcept nogil:
        """Where a bucket starts, if the buckets are ranges."""
        cdef Rule rule = self.pages.rule
        cdef int64_t first = divide_up(bucket << rule.high, rule.multiplier) << rule.low
        return min(first, self.fold.places.limit)

    cdef inline char* cells_of(self, int reduction) noexcept nogil:
        """The cell of place 0."""
        cdef int64_t origin = self.fold.places.origin + self.piece.table_offset
        return self.portion.cells[reduction] + origin * state_size(self.fold.work, reduction)

    cdef bint is_worth_loading(self, int64_t bucket) noexcept nogil:
        """Whether all of a bucket's cells fit a cache, and get an update for each line."""
        cdef int64_t count = self.first_place(bucket + 1) - self.first_place(bucket)
        cdef int64_t lacking = lines_in(&self.fold, count), number = 0, size = 1
        if not self.is_dense or count * place_bytes(&self.fold) > PRELOADED_BYTES:
            return False
        while lacking > 0 and size:
            size = self.next_page(bucket, &number).count
            lacking -= size
        return lacking <= 0

    cdef void load_cells(self, int64_t bucket) noexcept nogil:
        cdef int64_t first = self.first_place(bucket), last = self.first_place(bucket + 1), size
        cdef int r
        for r in range(self.fold.work.reduction_count):
            size = self.fold.places.stride * state_size(self.fold.work, r)
            load_lines(self.cells_of(r) + first * size, (last - first) * size)

    cdef void apply_records(self, int64_t bucket, bint is_cached, bint loads_next) noexcept nogil:
        """Requesting the next bucket's cells bit by bit hides the wait for them."""
        cdef const Scatter* work = self.fold.work
        cdef int64_t groups = (self.last - self.first) // self.pages.rule.count // GROUP + 1
        cdef int64_t later = self.first_place(bucket + 1), end = self.first_place(bucket + 2)
        cdef int64_t number = 0, rate = divide_up(end - later, groups) * loads_next
        cdef Page page = self.next_page(bucket, &number), following
        cdef Records records
        cdef int r
        while page.count:
            following = self.next_page(bucket, &number)
            records = Records(
                self.slot_in(VALUES, page.first), page.count, self.fold.places.limit,
                following.first - page.first, is_cached, later, rate * (later < end),
            )
            for r in range(work.reduction_count):
                loops_of(work.reductions[r].reducer).records(&records, self.cells_of(r))
            later += page.count // GROUP * rate
            page = following

    cdef inline int64_t slot_bytes(self, int array) noexcept nogil:
        """Rows are shorter in a narrow last slice."""
        if array == VALUES and self.pages.slot_bytes[array] and self.record_dtype < 0:
            return self.piece.width * item_size(self.fold.access.stream.dtype)
        return self.pages.slot_bytes[array]

    cdef inline char* slot_in(self, int array, int64_t slot) noexcept nogil:
        return self.pages.arrays[array] + slot * self.slot_bytes(array)

    cdef void apply_arrays(self, int64_t bucket, bint is_cached, Workspace space) noexcept nogil:
        cdef int64_t number = 0
        cdef Page page = self.next_page(bucket, &number), following
        cdef Updates updates
        while page.count:
            following = self.next_page(bucket, &number)
            updates = self.updates_in(page, space)
            updates.readable = 0 if is_cached else page.count
            self.look_ahead(page, following, &updates)
            fold_updates(&self.fold, &updates, self.portion.cells, space)
            page = following

    cdef Updates updates_in(self, Page page, Workspace space) noexcept nogil:
        cdef const Access* access = self.fold.access
        cdef const int64_t* sizes = self.pages.slot_bytes
        cdef const uint32_t* origins = <uint32_t*> self.slot_in(ORIGINS, page.first)
        cdef int64_t* picks = &space.picks[0]
        cdef int64_t first = self.first, k
        cdef Block block
        block.span = Span(0, page.count, NULL)
        if sizes[ORIGINS]:
            block.span.picks = picks
            for k in range(page.count):
                picks[k] = first + origins[k]
        if not self.moves_operands:
            describe_block(&block, access, block.span, space)
        else:
            block.stream = Items(access.stream.data, access.stream.dtype, 0, NULL)
            block.weights = Items(NULL, 0, 1, NULL)
        if sizes[WEIGHTS]:
            block.weights = Items(self.slot_in(WEIGHTS, page.first), access.weights.dtype, 1, NULL)
        block.places = self.slot_in(PLACES, page.first)
        block.place_size, block.readable = sizeof(int32_t), 0
        cdef Updates updates = updates_of(&self.fold, &block, &self.piece, space)
        updates.places_ahead = updates.values_ahead = 0
        if sizes[VALUES]:
            updates.values.data = self.slot_in(VALUES, page.first)
            updates.values.stride, updates.values.step = self.piece.width, 1
        return updates

    cdef inline void request(self, int array, Page page) noexcept nogil:
        cdef int64_t size = self.slot_bytes(array)
        if page.count and size:
            prefetch_row(self.pages.arrays[array], page.first, size, page.count * size)

    cdef inline void look_ahead(self, Page page, Page following, Updates* updates) noexcept nogil:
        """Request the following page. Pages are too short for the hardware to follow.

        A burst of requests would be partly dropped, so the loops make those that they can.
        """
        cdef const int64_t* sizes = self.pages.slot_bytes
        cdef int64_t distance = following.first - page.first, done
        self.request(ORIGINS, following)
        if sizes[WEIGHTS] != sizes[VALUES]:  # or else they are as far ahead as the values
            self.request(WEIGHTS, following)
        if following.count and self.fold.slices.tile <= 4 and sizes[VALUES] and not (
            self.fold.converts or self.fold.has_gaps
        ):
            updates.places_ahead = distance * sizeof(int32_t)
            updates.values_ahead = distance * self.slot_bytes(VALUES)
            done = min(page.count // GROUP * GROUP, following.count)
            following = Page(following.first + done, following.count - done)
        self.request(VALUES, following)
        self.request(PLACES, following)


cdef Divider new_buckets():
    return Buckets.__new__(Buckets)
