// What an exact sum's pairs of doubles cannot hold: signed integer digits, and the memory for them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "ctensor/exact.h"

namespace ct::exact {

// The digit at place p counts units of 2^(52 p). The places cover any product of three doubles.
constexpr int DIGIT_BITS = 52, LOWEST_PLACE = -67, HIGHEST_PLACE = 61;
constexpr int64_t DIGIT_MASK = (int64_t{1} << DIGIT_BITS) - 1;
constexpr int NARROW_DIGITS = 16;  // a window that needs more gets the whole range of a double

// The digits of one sum, at `count` places from `first`. They follow it in memory.
struct Window {
  int32_t first, count;

  int64_t* digits() { return reinterpret_cast<int64_t*>(this + 1); }
  int64_t bytes() const { return (1 + count) * int64_t{8}; }
};

}  // namespace ct::exact

// An arena of windows, which are freed together. Threads may allocate at once.
class ct::Spill {
  using Window = exact::Window;

 public:
  std::atomic<bool> failed{false};      // memory ran out, so some sum has lost bits
  std::atomic<bool> overflowed{false};  // a finite value times a finite weight was not finite

  Spill() = default;
  Spill(const Spill&) = delete;
  ~Spill() {
    for (Shard& shard : shards) {
      while (Chunk* chunk = shard.latest) {
        shard.latest = chunk->earlier;
        std::free(chunk);
      }
    }
  }

  int64_t bytes() const { return total; }

  // Returns null on failure. Threads mostly have distant `owners`, and so different shards.
  Window* allocate(int first, int count, const void* owner) {
    const Window window = {first, count};
    Shard& shard = shards[(uint64_t(uintptr_t(owner)) >> 16) * 0x9E3779B97F4A7C15u >> (64 - SHARD_BITS)];
    const std::lock_guard<std::mutex> held(shard.lock);
    if (!shard.latest || shard.latest->used + window.bytes() > shard.latest->size) {
      const int64_t size = std::clamp(total >> (SHARD_BITS + 1), SMALLEST_CHUNK, LARGEST_CHUNK);
      const auto chunk = failed ? nullptr : static_cast<Chunk*>(std::calloc(size, 1));
      if (!chunk) {
        failed = true;
        return nullptr;
      }
      *chunk = {shard.latest, sizeof(Chunk), size};
      shard.latest = chunk;
      total += size;
    }
    const auto found = reinterpret_cast<Window*>(reinterpret_cast<char*>(shard.latest) + shard.latest->used);
    shard.latest->used += window.bytes();
    *found = window;
    return found;
  }

  // Takes over all the memory of another arena. No thread may be allocating from either.
  void absorb(Spill& other) {
    for (int k = 0; k < 1 << SHARD_BITS; ++k) {
      while (Chunk* chunk = other.shards[k].latest) {
        other.shards[k].latest = chunk->earlier;
        chunk->earlier = shards[k].latest;
        shards[k].latest = chunk;
      }
    }
    total += other.total.exchange(0);
  }

 private:
  static constexpr int SHARD_BITS = 5;
  static constexpr int64_t SMALLEST_CHUNK = 4 << 10, LARGEST_CHUNK = 4 << 20;
  struct Chunk {
    Chunk* earlier;
    int64_t used, size;
  };
  struct Shard {
    std::mutex lock;
    Chunk* latest = nullptr;
  };
  Shard shards[1 << SHARD_BITS];
  std::atomic<int64_t> total{0};
};

namespace ct::exact {

inline void note_overflow(Spill* spill) { spill->overflowed = true; }

// Moves a sum's digits to a window that has `place`, with room to spare on that side.
inline bool widen(Window*& link, int place, Spill* spill) {
  int first = place - 3, last = place + 4;
  if (link) {
    const int spare = link->count / 2, end = link->first + link->count;
    first = place < link->first ? std::min(place - 1, link->first - spare) : link->first;
    last = place >= end ? std::max(place + 2, end + spare) : end;
  }
  if (last - first > NARROW_DIGITS) {  // it would soon grow again
    first = std::min(first, -22);
    last = std::max(last, 21);
  }
  first = std::max(first, LOWEST_PLACE);
  Window* const wider = spill->allocate(first, std::min(last, HIGHEST_PLACE + 1) - first, &link);
  if (!wider) return false;
  if (link) std::copy_n(link->digits(), link->count, wider->digits() + (link->first - first));
  link = wider;
  return true;
}

// A digit is carried only when it nears the limit of its word, which any two must stay within.
inline void add_digit(Window*& link, int place, int64_t digit, Spill* spill) {
  constexpr int64_t limit = int64_t{1} << 61;
  for (; digit != 0 && place <= HIGHEST_PLACE; ++place) {
    const bool fits = link && uint32_t(place - link->first) < uint32_t(link->count);
    if (CT_UNLIKELY(!fits) && !widen(link, place, spill)) return;
    int64_t& held = link->digits()[place - link->first];
    held += digit;
    if (-limit < held && held < limit) return;
    digit = held >> DIGIT_BITS;
    held &= DIGIT_MASK;
  }
}

// A finite term times 2^shift, as the digits at `place` and the next.
struct Digits {
  int place;
  int64_t low, high;
};

inline Digits digits_of(double term, int shift = 0) {
  const uint64_t bits = bit_cast<uint64_t>(term);
  const int biased = int(bits >> 52 & 0x7ff);
  const uint64_t significand = (bits & DIGIT_MASK) | uint64_t(biased != 0) << 52;
  const unsigned position = std::max(biased, 1) - 1075 + shift - LOWEST_PLACE * DIGIT_BITS;
  const int offset = position % DIGIT_BITS;
  const int64_t sign = 1 - 2 * int64_t(bits >> 63);
  return {int(position / DIGIT_BITS) + LOWEST_PLACE, sign * int64_t(significand << offset & DIGIT_MASK),
          sign * int64_t(significand >> (DIGIT_BITS - offset))};
}

inline void spill_term(Total total, double term, int shift, Spill* spill) {
  if (term == 0) return;
  const Digits digits = digits_of(term, shift);
  add_digit(total.link(), digits.place, digits.low, spill);
  add_digit(total.link(), digits.place + 1, digits.high, spill);
}

// After its first spill, a sum empties its pair to make room. Otherwise one outlier in the pair would
// send every later term this way. If the terms have every size, that would only add work.
inline void add_slowly(Total total, int pair, double term, Spill* spill) {
  Pair& held = total.pairs[pair];
  if (!is_finite(term) || !is_finite(held.high)) {
    held.high += term;
  } else if (!total.link()) {
    spill_term(total, add_to_pair(held.high, held.low, term), 0, spill);
  } else if (total.link()->count > NARROW_DIGITS) {
    spill_term(total, term, 0, spill);
  } else if (!try_add(held.high, held.low, term)) {
    spill_term(total, held.high, 0, spill);
    spill_term(total, held.low, 0, spill);
    held = {term, 0};
  }
}

// Multiplies the significands, since the products themselves might overflow or underflow.
inline void add_extreme_moments(Total sum, Total squares, double value, double weight, Spill* spill) {
  if (!is_finite(value) || !is_finite(weight)) {
    sum.pairs->high += value * weight;
    squares.pairs->high = NAN;
    return;
  }
  int value_shift, weight_shift;
  const double fraction = std::frexp(value, &value_shift);
  const Pair weighed = two_product(fraction, std::frexp(weight, &weight_shift));
  for (double term : {weighed.high, weighed.low}) {
    const Pair square = two_product(term, fraction);
    spill_term(sum, term, value_shift + weight_shift, spill);
    spill_term(squares, square.high, 2 * value_shift + weight_shift, spill);
    spill_term(squares, square.low, 2 * value_shift + weight_shift, spill);
  }
}

// Moves a CompactSum into the Spill, unless it is there. Returns null on failure.
inline Pair* move_out(Pair& state, Spill* spill) {
  if (Pair* const moved = CompactSum<double>::moved(state)) return moved;
  Window* const room = spill->allocate(0, 3, &state);  // for a pair and its link
  if (!room) return nullptr;
  const auto moved = reinterpret_cast<Pair*>(room->digits());
  *moved = state;
  state = {NAN, bit_cast<double>(uint64_t(uintptr_t(moved)))};
  return moved;
}

inline void add_compact_slowly(Pair& state, double term, Spill* spill) {
  if (Pair* const moved = CompactSum<double>::moved(state)) {
    add_term({moved, 1}, 0, term, spill);
  } else if (!is_finite(term) || !is_finite(state.high)) {
    state = {state.high + term, 0};
  } else if (const double rest = add_to_pair(state.high, state.low, term); rest != 0) {
    if (Pair* const room = move_out(state, spill)) spill_term({room, 1}, rest, 0, spill);
  }
}

// `later` does not change, and must be another sum.
inline void merge_totals(Total total, Total later, Spill* spill) {
  for (int k = 0; k < later.count; ++k) {
    add_term(total, k, later.pairs[k].high, spill);
    add_term(total, k, later.pairs[k].low, spill);
  }
  if (Window* const window = later.link()) {
    for (int k = 0; k < window->count; ++k) add_digit(total.link(), window->first + k, window->digits()[k], spill);
  }
}

}  // namespace ct::exact
