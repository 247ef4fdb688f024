// Threads that help one caller at a time through a list of tasks.
//
// The caller works too, and waits only for helpers that have joined in. A barrier would also wait for
// one that BLAS or another process keeps off its core, which costs a time slice on every call.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <thread>
#include <vector>

#include "ctensor/host/float_flags.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

using Task = void (*)(void* context, int64_t task, int worker);

inline int64_t nanoseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
}

inline int64_t thread_nanoseconds() {
#ifdef _WIN32
  return nanoseconds();  // its thread clock ticks every 16 ms
#else
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * int64_t(1000000000) + now.tv_nsec;
#endif
}

// Where one thread waits for something that another will make true.
class Bell {
 public:
  // Polls for `patience` nanoseconds, giving way to any thread that wants the core, and then sleeps.
  template <class Condition>
  void wait(int64_t patience, Condition ready) {
    constexpr int64_t SELFISH = 10000;
    for (int64_t start = nanoseconds(), waited = 0; waited < patience;) {
      for (int poll = 0; poll < 16; ++poll) {
        if (ready()) return;
#if defined(__SSE2__) || defined(_M_X64)
        _mm_pause();
#endif
      }
      if (waited > SELFISH) std::this_thread::yield();
      waited = nanoseconds() - start;
    }
    std::unique_lock<std::mutex> lock(mutex_);
    asleep_ = true;
    signal_.wait(lock, ready);
    asleep_ = false;
  }

  // Whether `ready` came true within the time.
  template <class Condition>
  bool doze(std::chrono::milliseconds time, Condition ready) {
    std::unique_lock<std::mutex> lock(mutex_);
    asleep_ = true;
    return signal_.wait_for(lock, time, ready);
  }

  void ring() {
    if (!asleep_) return;
    { const std::lock_guard<std::mutex> waiter_is_listening(mutex_); }
    signal_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable signal_;
  std::atomic<bool> asleep_{false};
};

// The processor time of one loop's tasks, in nanoseconds.
struct Effort {
  std::atomic<int64_t> total{0}, longest{0};

  void add(int64_t time) {
    total += time;
    for (int64_t seen = longest; seen < time && !longest.compare_exchange_weak(seen, time);) {
    }
  }
};

struct Loop {
  Task run;
  void* context;
  int64_t first, last;
  int threads;
  Effort* effort;  // null unless the tasks are timed

  void perform(int64_t task, int worker) const {
    if (!effort) return run(context, task, worker);
    const int64_t start = thread_nanoseconds();
    run(context, task, worker);
    effort->add(thread_nanoseconds() - start);
  }
};

// Seat 0 is the caller's. Each of the others needs a thread that calls `serve`.
class Crew {
 public:
  Crew(int seats, int64_t patience) : seats_(seats), patience_(patience) {}

  // Runs the loop. Returns the nanoseconds that help saved, as far as the caller's own pace tells.
  int64_t lead(const Loop& loop) {
    const int64_t start = nanoseconds(), tasks = loop.last - loop.first;
    loop_ = loop;
    // A thread starts on the same stretch in every call, which its cache may still hold.
    for (int64_t seat = 0, next = loop.first; seat < loop.threads; ++seat) {
      seats_[seat].next.store(next, std::memory_order_relaxed);
      seats_[seat].last = next += tasks / loop.threads + (seat < tasks % loop.threads);
    }
    std::fegetenv(&arithmetic_);
    raised_ = 0;
    open_ = true;
    notice_ = (notice_ / NOTICE + 1) * NOTICE + loop.threads;
    wake_after(0);
    const int64_t begun = nanoseconds(), own = work(0), worked = nanoseconds() - begun;
    open_ = false;
    // A task that is overdue has lost its core, and sleeping frees this one for it.
    const int64_t due = std::min<int64_t>(patience_, 50000) + last_task(worked, own);
    seats_[0].bell.wait(due, [this] { return inside_ == 0; });
    if (raised_) raise_flags(raised_);
    return int64_t(own ? double(worked) / own * tasks : 0) - (nanoseconds() - start);
  }

  void serve(int seat) {
    int64_t lingering = 0;
    for (uint64_t seen = 0;;) {
      seats_[seat].bell.wait(patience_ + lingering, [&] {
        const uint64_t notice = notice_;
        return dismissed_ || (notice != seen && seat < int(notice % NOTICE));
      });
      if (dismissed_) return;
      seen = notice_;
      ++inside_;
      lingering = open_ && seat < loop_.threads ? help(seat) : 0;
      if (--inside_ == 0) seats_[0].bell.ring();
    }
  }

  void dismiss() {
    dismissed_ = true;
    for (Seat& seat : seats_) seat.bell.ring();
  }

  int seats() const { return int(seats_.size()); }
  bool dismissed() const { return dismissed_; }
  uint64_t loops() const { return notice_ / NOTICE; }

 private:
  static constexpr uint64_t NOTICE = 1 << 16;
  static constexpr int64_t LONGEST_POLL = 5000000;
  static constexpr int WOKEN_BY_EACH = 4;

  struct alignas(128) Seat {
    std::atomic<int64_t> next{0};
    int64_t last = 0;
    Bell bell;
  };

  // How long the others' last tasks may still take. Waking from sleep after that would cost more.
  int64_t last_task(int64_t worked, int64_t done) const {
    return patience_ && done ? std::min(worked / done, LONGEST_POLL) : 0;
  }

  int64_t help(int seat) {
    wake_after(seat);
    std::fesetenv(&arithmetic_);  // the caller's rounding and handling of denormals
    std::feclearexcept(FE_ALL_EXCEPT);
    const int64_t begun = nanoseconds(), done = work(seat), worked = nanoseconds() - begun;
    if (const int flags = std::fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT)) raised_ |= flags;
    return last_task(worked, done);
  }

  // Waking a thread takes microseconds, so the woken share that work.
  void wake_after(int seat) {
    const int first = seat * WOKEN_BY_EACH + 1;
    for (int other = first; other < std::min(first + WOKEN_BY_EACH, loop_.threads); ++other) {
      seats_[other].bell.ring();
    }
  }

  // Does the seat's own tasks, and then what is left of the others'. Returns how many it did.
  int64_t work(int seat) {
    const Loop loop = loop_;
    int64_t done = 0;
    for (int turn = 0; turn < loop.threads; ++turn) {
      Seat& from = seats_[(seat + turn) % loop.threads];
      for (int64_t task; from.next < from.last && (task = from.next++) < from.last; ++done) {
        loop.perform(task, seat);
      }
    }
    return done;
  }

  std::vector<Seat> seats_;
  const int64_t patience_;
  // The caller writes these only while the loop is closed and no helper is at work.
  Loop loop_{};
  std::fenv_t arithmetic_{};
  alignas(128) std::atomic<uint64_t> notice_{0};  // loops so far * NOTICE + the last one's threads
  std::atomic<bool> dismissed_{false};
  alignas(128) std::atomic<int> inside_{0};
  std::atomic<bool> open_{false};
  std::atomic<int> raised_{0};  // the helpers' floating-point flags
};

}  // namespace ct
