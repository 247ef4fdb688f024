"""Finds the words at given ranks, by quickselect without branches, on one thread or on all."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport sort

from ctensor._core.threads cimport part_start
from ctensor._cpu.common.loop cimport GROUP, LOOKAHEAD, prefetch
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.words cimport TOP_WORD, scale_down, scramble, sort_eight

import numpy as np

# These affect only speed.
cdef enum:
    FEWEST_SAMPLED = 512     # shorter runs choose their pivot among eight words
    SHARED_SAMPLE = 2048
    FEWEST_SHARED = 1 << 15
    MOST_ROUNDS = 48         # after so many poor pivots, a run is sorted
    COMPARED_PAIRWISE = 16
    CACHED_WORDS = 1 << 13

cdef struct Shared:
    uint64_t* words
    const int64_t* firsts  # for each part: what is left of it,
    const int64_t* lasts
    int64_t* middles       # and where that divides
    uint64_t pivot


cdef inline int64_t partition(uint64_t* words, int64_t count, uint64_t pivot) noexcept nogil:
    """Move the words below the pivot to the front, and count them."""
    cdef uint64_t group[GROUP]
    cdef int64_t below = 0, k = 0, j
    cdef uint64_t word
    while k + GROUP <= count:
        for j in range(GROUP):
            group[j] = words[k + j]
        for j in range(GROUP):
            words[k + j] = words[below]
            words[below] = group[j]
            below += group[j] < pivot
        k += GROUP
    for j in range(k, count):
        word = words[j]
        words[j] = words[below]
        words[below] = word
        below += word < pivot
    return below


cdef inline int64_t aim(Wanted wanted, int64_t count, int64_t sampled) noexcept nogil:
    """The pivot's rank in a sample: a little past the target, so that the short side holds it."""
    cdef double share = (wanted.ranks[wanted.count // 2] - wanted.passed + 0.5) / count
    cdef double expected = min(share, 1 - share) * sampled
    cdef int64_t rank = min(<int64_t> (expected + 1 + sqrt(expected)), sampled // 2)
    return rank if share < 0.5 else sampled - 1 - rank


cdef inline uint64_t word_of_rank(uint64_t* words, int64_t count, int64_t rank) noexcept nogil:
    cdef uint64_t found
    select_words(words, count, Wanted(&rank, &found, 1, 0))
    return found


cdef inline uint64_t choose_pivot(
    const uint64_t* words, int64_t count, Wanted wanted
) noexcept nogil:
    cdef uint64_t few[8]
    cdef uint64_t* sample
    cdef int64_t rank = wanted.ranks[wanted.count // 2] - wanted.passed, sampled, step, k
    if count < FEWEST_SAMPLED:
        step = count >> 3
        for k in range(8):
            few[k] = words[k * step + (step >> 1)]
        sort_eight(few)
        if 2 * rank < count:
            return few[1 + (8 * rank > count) + (4 * rank > count) + (8 * rank > 3 * count)]
        rank = count - rank
        return few[6 - (8 * rank > count) - (4 * rank > count) - (8 * rank > 3 * count)]
    sampled = min(<int64_t> sqrt(<double> count), FEWEST_SAMPLED - 1)
    sample, step = <uint64_t*> workspace().stage, count // sampled
    for k in range(sampled):
        sample[k] = words[k * step + (step >> 1)]
    return word_of_rank(sample, sampled, aim(wanted, count, sampled))


cdef inline Wanted split_off(Wanted* wanted, int64_t below) noexcept nogil:
    """Take away, and return, the ranks among the first `below` words."""
    cdef Wanted front = wanted[0]
    front.count = 0
    while front.count < wanted.count and front.ranks[front.count] < front.passed + below:
        front.count += 1
    wanted[0] = Wanted(
        front.ranks + front.count, front.found + front.count, wanted.count - front.count,
        front.passed + below,
    )
    return front


cdef inline void all_equal(Wanted wanted, uint64_t word) noexcept nogil:
    cdef int64_t k
    for k in range(wanted.count):
        wanted.found[k] = word


cdef inline void read_off(const uint64_t* ascending, Wanted wanted) noexcept nogil:
    cdef int64_t k
    for k in range(wanted.count):
        wanted.found[k] = ascending[wanted.ranks[k] - wanted.passed]


cdef inline uint64_t least(const uint64_t* words, int64_t count, uint64_t flip) noexcept nogil:
    cdef uint64_t found = TOP_WORD
    cdef int64_t k
    for k in range(count):
        found = min(found, words[k] ^ flip)
    return found ^ flip


cdef void select_words(uint64_t* words, int64_t count, Wanted wanted) noexcept nogil:
    """Reorders the words. It recurses for the side with fewer ranks, so it stays shallow."""
    cdef uint64_t few[8]
    cdef uint64_t pivot
    cdef Wanted front
    cdef int64_t below, rank, k
    for _ in range(MOST_ROUNDS):
        if wanted.count == 0:
            return
        if count <= 8:
            for k in range(8):
                few[k] = words[min(k, count - 1)] | -<uint64_t> (k >= count)
            sort_eight(few)
            read_off(few, wanted)
            return
        rank = wanted.ranks[0] - wanted.passed
        if wanted.count == 1 and (rank == 0 or rank == count - 1):
            wanted.found[0] = least(words, count, TOP_WORD if rank else 0)
            return
        pivot = choose_pivot(words, count, wanted)
        below = partition(words, count, pivot)
        if below == 0:  # the pivot is the least word, so set its equals aside
            below = count if pivot == TOP_WORD else partition(words, count, pivot + 1)
            all_equal(split_off(&wanted, below), pivot)
        else:
            front = split_off(&wanted, below)
            if front.count > wanted.count:
                if wanted.count:
                    select_words(words + below, count - below, wanted)
                wanted, count = front, below
                continue
            if front.count:
                select_words(words, below, front)
        words += below
        count -= below
    sort(words, words + count)
    read_off(words, wanted)


cdef void partition_part(void* context, Part part) noexcept nogil:
    cdef const Shared* s = <Shared*> context
    cdef int64_t first = s.firsts[part.number], last = s.lasts[part.number]
    s.middles[part.number] = first + partition(s.words + first, last - first, s.pivot)


cdef int64_t total_between(const int64_t[::1] firsts, const int64_t[::1] lasts) noexcept:
    cdef int64_t total = 0, part
    for part in range(firsts.shape[0]):
        total += lasts[part] - firsts[part]
    return total


cdef int narrow_down(
    uint64_t* words, int64_t[::1] firsts, int64_t[::1] lasts, Wanted wanted, int rounds
) except -1:
    """Every part keeps its own words, and divides them about a pivot that all share."""
    cdef int64_t count = total_between(firsts, lasts), parts = firsts.shape[0], taken = 0, part, k
    if wanted.count == 0:
        return 0
    cdef bint is_last = count < FEWEST_SHARED or rounds == 0
    cdef int64_t step = 1 if is_last else count // SHARED_SAMPLE
    cdef uint64_t[::1] sample = np.empty(count // step + parts, np.uint64)
    for part in range(parts):
        k = firsts[part]
        while k < lasts[part]:
            sample[taken], taken, k = words[k], taken + 1, k + step
    if is_last:
        with nogil:
            select_words(&sample[0], count, wanted)
        return 0
    cdef int64_t[::1] middles = np.empty(parts, np.int64)
    cdef uint64_t pivot = word_of_rank(&sample[0], taken, aim(wanted, count, taken))
    cdef Shared job = Shared(words, &firsts[0], &lasts[0], &middles[0], pivot)
    cdef Cut cut = Cut(parts, parts, cut_up(count, 2 * count).threads)
    sweep(partition_part, &job, cut)
    cdef int64_t below = total_between(firsts, middles)
    if below:
        narrow_down(words, firsts, middles, split_off(&wanted, below), rounds - 1)
    elif pivot == TOP_WORD:
        all_equal(split_off(&wanted, count), pivot)
    else:
        job.pivot += 1
        sweep(partition_part, &job, cut)
        all_equal(split_off(&wanted, total_between(firsts, middles)), pivot)
    return narrow_down(words, middles, lasts, wanted, rounds - 1)


cdef int select_together(uint64_t[::1] words, Wanted wanted) except -1:
    """As `select_words`, on every thread."""
    cdef Cut cut = cut_up(words.shape[0], 2 * words.shape[0])
    cdef int64_t[::1] starts = np.empty(cut.parts + 1, np.int64)
    cdef int64_t part
    for part in range(cut.parts + 1):
        starts[part] = part_start(cut.count, cut.parts, part)
    return narrow_down(&words[0], starts[: cut.parts], starts[1:], wanted, MOST_ROUNDS)


cdef int64_t count_distinct(uint64_t[::1] words, uint64_t* table, uint64_t seed) noexcept nogil:
    """Distinct words other than TOP_WORD. `table` is room for twice as many as there are words."""
    cdef int64_t count = words.shape[0], slots = 2 * count, distinct = 0, slot, k, j
    cdef uint64_t word
    cdef bint is_new
    if count <= COMPARED_PAIRWISE:
        for k in range(count):
            is_new = words[k] != TOP_WORD
            for j in range(k):
                is_new &= words[j] != words[k]
            distinct += is_new
        return distinct
    memset(table, 0xff, slots * sizeof(uint64_t))
    for k in range(count):
        if count > CACHED_WORDS and k + LOOKAHEAD < count:
            prefetch(table + scale_down(scramble(words[k + LOOKAHEAD], seed), slots))
        word = words[k]
        slot = scale_down(scramble(word, seed), slots)
        while (table[slot] != word) & (table[slot] != TOP_WORD) & (word != TOP_WORD):
            slot = slot + 1 if slot + 1 < slots else 0
        distinct += word < table[slot] and table[slot] == TOP_WORD
        table[slot] = min(word, table[slot])
    return distinct
