// What each thread keeps for itself.
//
// Nothing here is `thread_local`: a loaded library's are allocated on first use, and the C library
// ends the process if that fails.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <new>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>
#else
#include <pthread.h>
#endif

namespace ct {

constexpr size_t THREAD_MEMORY_BYTES = 256 << 10;

struct ThreadState {
  char* memory;    // THREAD_MEMORY_BYTES for kernels, aligned to 128
};

// A pointer for each thread, to memory that is freed when the thread ends.
class ThreadSlot {
 public:
#ifdef _WIN32
  bool create() { return (key_ = FlsAlloc(std::free)) != FLS_OUT_OF_INDEXES; }
  void* get() const { return FlsGetValue(key_); }
  bool set(void* block) { return FlsSetValue(key_, block); }

 private:
  DWORD key_;
#else
  bool create() { return pthread_key_create(&key_, std::free) == 0; }
  void* get() const { return pthread_getspecific(key_); }
  bool set(void* block) { return pthread_setspecific(key_, block) == 0; }

 private:
  pthread_key_t key_;
#endif
};

inline ThreadSlot thread_slot;

#ifdef __GNUC__
__attribute__((noinline))  // keeps the lookup short
#endif
inline ThreadState* new_thread_state() {
  constexpr size_t ALIGNMENT = 128, BYTES = sizeof(ThreadState) + ALIGNMENT + THREAD_MEMORY_BYTES;
  char* const block = static_cast<char*>(std::malloc(BYTES));
  if (!block || !thread_slot.set(block)) {
    std::free(block);
    return nullptr;
  }
  char* const rest = block + sizeof(ThreadState);
  return new (block) ThreadState{rest + (ALIGNMENT - uintptr_t(rest) % ALIGNMENT)};
}

// The calling thread's, made on first use. Null if there is no memory for it.
inline ThreadState* thread_state() {
  void* const block = thread_slot.get();
  return block ? static_cast<ThreadState*>(block) : new_thread_state();
}

}  // namespace ct
