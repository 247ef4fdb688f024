// Shares out the tasks of a parallel loop between the calling thread and its helpers.
//
// The caller works too, and then waits only for helpers that have joined the loop. An OpenMP barrier
// would also wait for one that BLAS or another process keeps off its core, which costs a time slice.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "ctensor/host/float_flags.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

inline int64_t nanoseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
}

// One thread waits here for a condition. The thread that makes it true then calls `notify`.
class Event {
 public:
  // Polls for `spin_time` nanoseconds, and then sleeps.
  template <class Condition>
  void wait(int64_t spin_time, Condition ready) {
    constexpr int64_t YIELD_AFTER = 10000;  // from then on, other threads may have the core
    for (int64_t start = nanoseconds(), waited = 0; waited < spin_time;) {
      for (int poll = 0; poll < 16; ++poll) {
        if (ready()) return;
#if defined(__SSE2__) || defined(_M_X64)
        _mm_pause();
#endif
      }
      if (waited > YIELD_AFTER) std::this_thread::yield();
      waited = nanoseconds() - start;
    }
    std::unique_lock<std::mutex> lock(mutex_);
    asleep_ = true;
    signal_.wait(lock, ready);
    asleep_ = false;
  }

  // Whether the condition came true within the time.
  template <class Condition>
  bool wait_for(std::chrono::milliseconds time, Condition ready) {
    std::unique_lock<std::mutex> lock(mutex_);
    asleep_ = true;
    return signal_.wait_for(lock, time, ready);
  }

  void notify() {
    if (!asleep_) return;
    { const std::lock_guard<std::mutex> until_it_waits(mutex_); }
    signal_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable signal_;
  std::atomic<bool> asleep_{false};
};

// The tasks from `first` up to `last`, on at most `threads` threads.
struct Loop {
  void (*run)(void* context, int64_t task, int worker);
  void* context;
  int64_t first, last;
  int threads;
};

// Worker 0 is the calling thread. Every other worker needs a thread that calls `serve`.
class Scheduler {
 public:
  Scheduler(int workers, int64_t spin_time) : workers_(workers), spin_time_(spin_time) {}

  void run(const Loop& loop) {
    const int64_t tasks = loop.last - loop.first;
    loop_ = loop;
    // A worker starts on the same range of tasks in every call, so its cache may still hold their data.
    for (int64_t worker = 0, next = loop.first; worker < loop.threads; ++worker) {
      workers_[worker].next.store(next, std::memory_order_relaxed);
      workers_[worker].last = next += tasks / loop.threads + (worker < tasks % loop.threads);
    }
    std::fegetenv(&float_mode_);
    float_flags_ = 0;
    open_ = true;
    ticket_ = (ticket_ / THREAD_RANGE + 1) * THREAD_RANGE + loop.threads;
    wake_children(0);
    const int64_t begun = nanoseconds(), done = take_tasks(0), worked = nanoseconds() - begun;
    open_ = false;
    // A helper whose task is overdue has lost its core, and sleeping frees this one for it.
    const int64_t due = std::min<int64_t>(spin_time_, 50000) + task_time(worked, done);
    workers_[0].event.wait(due, [this] { return joined_ == 0; });
    if (float_flags_) raise_flags(float_flags_);
  }

  // Helps with every loop until `stop`.
  void serve(int worker) {
    int64_t extra_spin = 0;
    for (uint64_t seen = 0;;) {
      workers_[worker].event.wait(spin_time_ + extra_spin, [&] {
        const uint64_t ticket = ticket_;
        return stopped_ || (ticket != seen && worker < int(ticket % THREAD_RANGE));
      });
      if (stopped_) return;
      seen = ticket_;
      ++joined_;
      extra_spin = open_ && worker < loop_.threads ? help(worker) : 0;
      if (--joined_ == 0) workers_[0].event.notify();
    }
  }

  void stop() {
    stopped_ = true;
    for (Worker& worker : workers_) worker.event.notify();
  }

  int capacity() const { return int(workers_.size()); }
  bool stopped() const { return stopped_; }
  uint64_t loops_run() const { return ticket_ / THREAD_RANGE; }

 private:
  static constexpr uint64_t THREAD_RANGE = 1 << 16;
  static constexpr int64_t LONGEST_SPIN = 5000000;
  static constexpr int CHILDREN = 4;

  struct alignas(128) Worker {
    std::atomic<int64_t> next{0};  // of its own range of tasks
    int64_t last = 0;
    Event event;
  };

  // How long the others' last tasks may still take. Spinning that long beats being woken.
  int64_t task_time(int64_t worked, int64_t done) const {
    return spin_time_ && done ? std::min(worked / done, LONGEST_SPIN) : 0;
  }

  int64_t help(int worker) {
    wake_children(worker);
    std::fesetenv(&float_mode_);
    std::feclearexcept(FE_ALL_EXCEPT);
    const int64_t begun = nanoseconds(), done = take_tasks(worker), worked = nanoseconds() - begun;
    if (const int flags = std::fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT)) float_flags_ |= flags;
    return task_time(worked, done);
  }

  // Waking a thread takes microseconds, so the workers wake each other in a tree.
  void wake_children(int worker) {
    const int first = worker * CHILDREN + 1;
    for (int child = first; child < std::min(first + CHILDREN, loop_.threads); ++child) {
      workers_[child].event.notify();
    }
  }

  // Does the worker's own tasks, and then steals from the others. Returns how many it did.
  int64_t take_tasks(int worker) {
    const Loop loop = loop_;
    int64_t done = 0;
    for (int turn = 0; turn < loop.threads; ++turn) {
      Worker& from = workers_[(worker + turn) % loop.threads];
      for (int64_t task; from.next < from.last && (task = from.next++) < from.last; ++done) {
        loop.run(loop.context, task, worker);
      }
    }
    return done;
  }

  std::vector<Worker> workers_;
  const int64_t spin_time_;
  // The caller writes these two only while the loop is closed and no helper is at work.
  Loop loop_{};
  std::fenv_t float_mode_{};  // the caller's rounding, and its handling of denormals
  // One word announces a loop: the number of loops so far * THREAD_RANGE + its threads.
  alignas(128) std::atomic<uint64_t> ticket_{0};
  std::atomic<bool> stopped_{false};
  alignas(128) std::atomic<int> joined_{0};
  std::atomic<bool> open_{false};
  std::atomic<int> float_flags_{0};  // raised by the helpers, and passed on to the caller
};

}  // namespace ct
