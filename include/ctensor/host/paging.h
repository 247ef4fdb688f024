// The loops that write each update to the next slot of its bucket's page. See scatter/buckets.pyx.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "ctensor/host/streaming.h"
#include "ctensor/host/tiles.h"

namespace ct::paging {

constexpr int MOST_BUCKETS = 255;  // so that a byte can say whose a page is, or that it is nobody's
constexpr int MOST_STREAMS = 8;
constexpr int SPAN = 1024;       // updates that are placed at a time
constexpr int TOGETHER = 4;      // the most updates between two looks for a full page
constexpr int SLOTS_AHEAD = 16;  // are requested before they are written
constexpr int UPDATES_AHEAD = 256;

enum Array { PLACES, VALUES, WEIGHTS, ORIGINS, ARRAYS };

// Place p is in bucket ((p + skew) >> low) * multiplier >> high, in 32 bits. Buckets are either cache lines
// assigned by a hash, or ranges of places, which have no skew.
struct Rule {
  uint32_t count, skew, multiplier;
  int low, high;
};

// The sorted updates of a round. Each has a slot in every array, and slot s is in page s / page_slots.
struct Pages {
  Rule rule;
  uint64_t limit;  // of the places
  uint32_t page_slots;
  uint8_t* owners;   // each page's bucket
  uint16_t* counts;  // and its updates
  char* arrays[ARRAYS];
  // 0 for an array that is not used. Without PLACES, VALUES has the Records of updates.h.
  int64_t slot_bytes[ARRAYS];
};

// Where the next span's operands lie, in runs of 8 bytes for each update.
struct Streams {
  int count;
  const char* starts[MOST_STREAMS];
};

// One operand of a span, and the array whose slots take its rows. Row k has `width` items of `size` bytes,
// `step` bytes apart, and starts (offsets ? offsets[k] : k) * stride bytes after `data`.
struct Field {
  char* array;
  const char* data;
  const int64_t* offsets;
  int64_t stride, step, size, width;
};

// A task's state. The low half of a bucket's cursor is the last slot that it filled, and the high half a
// count that turns negative when its page is full.
struct Sorting {
  uint64_t cursors[MOST_BUCKETS + 2];
  Pages pages;
  uint32_t next_page;

  // The span at hand.
  Streams later;
  int field_count;
  Field fields[ARRAYS - 1];
  uint32_t places[SPAN], keys[SPAN], slots[SPAN], origins[SPAN];  // a key is an update's bucket
};

// Cursors

// The bucket's next updates go to the slots from `first` on, and fill its page once there are `room`.
inline void aim(Sorting* at, uint64_t bucket, uint64_t first, uint64_t room) {
  at->cursors[bucket] = (((uint64_t{1} << 31) - room) << 32) + first - 1;
}

inline uint32_t next_slot(const Sorting* at, uint64_t bucket) { return uint32_t(at->cursors[bucket] + 1); }

inline void open_page(Sorting* at, uint64_t bucket) {
  const Pages& pages = at->pages;
  aim(at, bucket, at->next_page++ * pages.page_slots, pages.page_slots - TOGETHER);
  for (int k = 0; k < ARRAYS; ++k) {  // no write asks for the first slots of the page that opens next
    const int64_t start = pages.slot_bytes[k] * at->next_page * pages.page_slots;
    for (int64_t byte = 0; byte < 2 * SLOTS_AHEAD * pages.slot_bytes[k]; byte += 64) {
      prefetch_to_write(pages.arrays[k], start + byte);
    }
  }
}

inline void close_page(Sorting* at, uint64_t bucket) {
  const uint32_t page = next_slot(at, bucket) / at->pages.page_slots;
  at->pages.counts[page] = uint16_t(next_slot(at, bucket) % at->pages.page_slots);
  if (at->pages.counts[page]) at->pages.owners[page] = uint8_t(bucket);
}

CT_NOINLINE inline void turn_page_if_full(Sorting* at, uint64_t bucket) {
  if (!(at->cursors[bucket] >> 63)) return;
  close_page(at, bucket);
  open_page(at, bucket);
}

// Keys

template <class Index>
bool find_keys_as(Sorting* at, const char* index, int64_t count) {
  const Rule rule = at->pages.rule;
  const uint64_t limit = at->pages.limit;
  uint64_t signs = 0;
  for (int64_t k = 0; k < count; ++k) {
    const uint64_t place = int64_t{reinterpret_cast<const Index*>(index)[k]};
    signs |= place | (limit - 1 - place);
    at->places[k] = uint32_t(place);
    const uint32_t bucket = ((uint32_t(place) + rule.skew) >> rule.low) * rule.multiplier >> rule.high;
    at->keys[k] = std::min(bucket | uint32_t(int32_t(place) >> 31), rule.count);
  }
  return !(signs >> 63);
}

// Sets the places and keys from an index of int32 or int64, and returns whether all are below the limit.
// A negative place gets the key `rule.count`.
inline bool find_keys(Sorting* at, const char* index, int64_t size, int64_t count) {
  return (size == 4 ? CT_WIDEST(find_keys_as<int32_t>) : CT_WIDEST(find_keys_as<int64_t>))(at, index, count);
}

// Slots

template <int64_t Value>
using Constant = std::integral_constant<int64_t, Value>;

// `Size` is a Constant wherever speed matters, which makes the copy a move or two. Asking for a line early,
// and with leave to write, hides the wait for memory or for the core that read it last.
template <class Size>
CT_INLINE char* fill_slot(char* array, uint64_t slot, int64_t slot_bytes, const void* item, Size size) {
  char* const target = array + slot * slot_bytes;
  std::memcpy(target, item, size);
  for (int64_t byte = 0; byte < size; byte += 64) prefetch_to_write(target, SLOTS_AHEAD * slot_bytes + byte);
  return target;
}

// Gives the updates from `k` on their slots, and writes their places and the first field's words there. With an
// Index, it finds the keys itself. Returns where it stopped.
template <int Word, bool InRecords, class Index>
CT_NOINLINE int64_t place_as(Sorting* at, const void* given, int64_t k, int64_t last) {
  [[maybe_unused]] const auto index = static_cast<const Index*>(given);
  [[maybe_unused]] char* const places_array = at->pages.arrays[PLACES];
  [[maybe_unused]] char* const words_array = at->fields[0].array;
  [[maybe_unused]] const char* const words = at->fields[0].data;
  // The rule of ranges, without the shifts by a variable that are slow on x86.
  const Rule rule = at->pages.rule;
  [[maybe_unused]] const uint64_t limit = at->pages.limit, kept_bits = ~uint64_t{0} << rule.low,
                                  multiplier = uint64_t{rule.multiplier} << (56 - rule.high - rule.low);
  const auto place = [&](auto together) CT_LAMBDA {
    constexpr int count = decltype(together)::value;
    uint64_t places[count], keys[count], cursors[count], signs = 0;
    for (int j = 0; j < count; ++j) {
      if constexpr (std::is_void_v<Index>) {
        places[j] = at->places[k + j], keys[j] = at->keys[k + j];
      } else {
        if (CT_UNLIKELY((places[j] = int64_t{read_once(index + k + j)}) >= limit)) return false;
        keys[j] = (places[j] & kept_bits) * multiplier >> 56;
      }
    }
    for (int j = 0; j < count; ++j) signs |= cursors[j] = at->cursors[keys[j]] += 0x100000001;
    for (int j = 0; j < count; ++j, ++k) {
      const uint32_t slot = uint32_t(cursors[j]), narrow = uint32_t(places[j]);
      if constexpr (InRecords) {
        std::memcpy(fill_slot(words_array, slot, Word + 4, words + k * Word, Constant<Word>()) + Word, &narrow, 4);
      } else {
        fill_slot(places_array, at->slots[k] = slot, 4, &narrow, Constant<4>());
        if constexpr (Word > 0) fill_slot(words_array, slot, Word, words + k * Word, Constant<Word>());
      }
    }
    for (int j = 0; CT_UNLIKELY(signs >> 63) && j < count; ++j) turn_page_if_full(at, keys[j]);
    return true;
  };
  // Finding the keys takes registers, so fewer updates go together.
  const auto place_four = [&]() CT_LAMBDA {
    if constexpr (std::is_void_v<Index>) return place(Constant<TOGETHER>());
    else return place(Constant<TOGETHER / 2>()) && place(Constant<TOGETHER / 2>());
  };
  while (k + 2 * TOGETHER <= last) {
    if constexpr (!std::is_void_v<Index>) {  // memory would otherwise be idle in this loop
      request<0>(index, k + UPDATES_AHEAD, sizeof(Index));
      request<0>(words, k + UPDATES_AHEAD, Word);
    }
    for (int number = 0; number < at->later.count; ++number) prefetch_once(at->later.starts[number], 8 * k);
    if (!(place_four() && place_four())) return k;
  }
  while (k < last && place(Constant<1>())) continue;
  return k;
}

// A row without gaps becomes one item.
inline void add_field(Sorting* at, Field field) {
  if (field.step == field.size) field.size *= std::exchange(field.width, 1);
  at->fields[at->field_count++] = field;
}

// The bytes of the first field's rows if they are dense words, which go along with the places, or else 0.
inline int64_t word_size(const Sorting* at) {
  const Field& field = at->fields[0];
  const bool is_dense = at->field_count && field.width == 1 && field.stride == field.size && !field.offsets;
  return is_dense && (field.size == 4 || field.size == 8) ? field.size : 0;
}

template <class Index>
int64_t place_records(Sorting* at, const void* index, int64_t first, int64_t last) {
  return (word_size(at) == 8 ? place_as<8, true, Index> : place_as<4, true, Index>)(at, index, first, last);
}

// Writes the records of a span from an index of int32 or int64, for a rule of ranges. It stops short of a
// place that is not below the limit, and returns how many it wrote.
inline int64_t fill_by_index(Sorting* at, const char* index, int64_t size, int64_t count) {
  return (size == 8 ? place_records<int64_t> : place_records<int32_t>)(at, index, 0, count);
}

template <class Size>
CT_INLINE void spread_as(const uint32_t* slots, const Field field, Size size, int64_t count) {
  const int64_t slot_bytes = size * field.width;
  int64_t k = 0;
  for (; !field.offsets && k + 2 <= count; k += 2) {
    const uint64_t pair[] = {slots[k], slots[k + 1]};
    for (int j = 0; j < 2; ++j) fill_slot(field.array, pair[j], slot_bytes, field.data + (k + j) * field.stride, size);
  }
  for (; k < count; ++k) {
    const char* const row = field.data + (field.offsets ? field.offsets[k] : k) * field.stride;
    fill_slot(field.array, slots[k], slot_bytes, row, size);
  }
}

// Writes a span from update `first` on, once it has its keys. Only records may start after 0.
inline void fill_by_keys(Sorting* at, int64_t first, int64_t count) {
  const int64_t word = word_size(at);
  if (at->pages.slot_bytes[PLACES] == 0) return void(place_records<void>(at, nullptr, first, count));
  if (word == 0) place_as<0, false, void>(at, nullptr, 0, count);
  else (word == 8 ? place_as<8, false, void> : place_as<4, false, void>)(at, nullptr, 0, count);
  for (int number = word > 0; number < at->field_count; ++number) {
    Field field = at->fields[number];
    for (int64_t column = 0; column < field.width; ++column) {
      switch (field.size) {
        case 1: spread_as(at->slots, field, Constant<1>(), count); break;
        case 2: spread_as(at->slots, field, Constant<2>(), count); break;
        case 4: spread_as(at->slots, field, Constant<4>(), count); break;
        case 8: spread_as(at->slots, field, Constant<8>(), count); break;
        case 12: spread_as(at->slots, field, Constant<12>(), count); break;
        case 16: spread_as(at->slots, field, Constant<16>(), count); break;
        case 24: spread_as(at->slots, field, Constant<24>(), count); break;
        case 32: spread_as(at->slots, field, Constant<32>(), count); break;
        default: spread_as(at->slots, field, field.size, count);
      }
      field.array += field.size, field.data += field.step;
    }
  }
}

}  // namespace ct::paging
