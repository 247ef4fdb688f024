// Times the tasks of parallel loops for the benchmark, in a build with CTENSOR_PROFILE=1.
#pragma once

#include <ctime>

#include "ctensor/host/thread_pool.h"

#ifndef CT_PROFILE
#define CT_PROFILE 0
#endif

namespace ct {

inline int64_t thread_nanoseconds() {
#ifdef _WIN32
  return nanoseconds();  // its thread clock ticks every 16 ms
#else
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * int64_t(1000000000) + now.tv_nsec;
#endif
}

// Over all loops so far: the time that each would take if its threads had a core each, less the
// processor time that its caller spent on it.
inline std::atomic<int64_t> projected_difference{0};

inline void run_profiled(Loop loop) {
  struct Times {
    Loop loop;
    std::atomic<int64_t> total{0}, longest{0};
  } times{loop};
  loop.context = &times;
  loop.run = [](void* context, int64_t task, int worker) {
    Times& times = *static_cast<Times*>(context);
    const int64_t start = thread_nanoseconds();
    times.loop.run(times.loop.context, task, worker);
    const int64_t time = thread_nanoseconds() - start;
    times.total += time;
    int64_t seen = times.longest;
    while (seen < time && !times.longest.compare_exchange_weak(seen, time)) {
    }
  };
  const int64_t start = thread_nanoseconds();
  pool->run(loop);
  const int64_t ideal = std::max<int64_t>(times.total / loop.threads, times.longest);
  projected_difference += ideal - (thread_nanoseconds() - start);
}

}  // namespace ct
