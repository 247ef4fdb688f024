// The process's helper threads: started when a loop needs them, and ended when they are idle.
//
// A team's leader is a new thread, which opens one long OpenMP region (in _core/threads.pyx). OpenMP
// gives each leader its own threads, so this works in a forked child, where the caller's would hang,
// and it leaves PyTorch's alone.
#pragma once

#include <cstdlib>
#include <exception>
#include <memory>

#include "ctensor/host/scheduler.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace ct {

// Whether `first` bytes can be allocated, and beside them `more` blocks of `each`.
inline bool can_allocate(size_t first, int more = 0, size_t each = 0) {
  void* volatile block = std::malloc(first);
  const bool found = block && (!more || !each || can_allocate(each, more - 1, each));
  std::free(block);
  return found;
}

// The C++ library tracks exceptions in a `thread_local`, which is allocated at a thread's first
// `throw`, and the process ends if that fails. This allocates it while there is memory for it.
inline bool prepare_to_throw() {
  if (!can_allocate(16 << 10)) return false;
  const volatile int in_flight = std::uncaught_exceptions();
  return in_flight >= 0;
}

// libgomp's threads end in `pthread_exit`. glibc loads its unwinder at the first such call, and ends
// the process if that fails. This loads it while there is memory for it.
inline bool prepare_to_exit() {
#ifdef __GLIBC__
  pthread_t thread;
  if (pthread_create(&thread, nullptr, [](void*) -> void* { pthread_exit(nullptr); }, nullptr)) return false;
  pthread_join(thread, nullptr);
#endif
  return true;
}

// How many of `wanted` threads, this one included, the system allows with memory to spare. libgomp
// ends the process when it cannot start one.
inline int startable_threads(int wanted, size_t stack_bytes) {
  constexpr size_t USUAL_STACK = 9 << 20;
  std::mutex gate;
  std::vector<std::thread> trials;
  try {
    const std::lock_guard<std::mutex> closed(gate);  // keeps them all alive at once
    trials.reserve(wanted);
    while (int(trials.size()) + 1 < wanted) {
      trials.emplace_back([&gate] { const std::lock_guard<std::mutex> passed(gate); });
    }
  } catch (const std::exception&) {
    wanted = int(trials.size() + 1) / 2;
  }
  for (std::thread& trial : trials) trial.join();
  const size_t large_stack = stack_bytes > USUAL_STACK ? stack_bytes : 0;
  while (wanted > 1 && !can_allocate(wanted * USUAL_STACK, wanted - 1, large_stack)) wanted /= 2;
  return wanted > 1 && prepare_to_exit() ? wanted : 1;
}

// The threads that serve one Scheduler.
struct Team {
  Scheduler scheduler;
  std::atomic<int> arrived{0}, size{-1};  // the size is known once the threads have started
  Event starting, ending;

  Team(int workers, int64_t spin_time) : scheduler(workers, spin_time) {}
  bool ready() const { return size >= 0 && arrived >= size; }
};

class ThreadPool {
 public:
  // Has `count` threads call `join` at once, with the calling one as number 0.
  using Launch = void (*)(Team* team, int count);

  // An idle helper polls for `spin_time` nanoseconds. `stack_bytes` is 0 for the default.
  ThreadPool(Launch launch, int64_t spin_time, size_t stack_bytes)
      : launch_(launch), spin_time_(spin_time), stack_bytes_(stack_bytes) {}

  void run(Loop loop) {
    // While another caller has the team, this one works alone.
    while (loop.first < loop.last && (loop.threads < 2 || taken_.exchange(true))) {
      loop.run(loop.context, loop.first++, 0);
    }
    if (loop.first == loop.last) return;
    if (!team_ || team_->scheduler.capacity() < loop.threads) start_team(loop.threads);
    loop.threads = team_ ? std::min<int>(loop.threads, team_->size) : 1;
    if (loop.threads > 1) team_->scheduler.run(loop);
    taken_ = false;
    while (loop.threads < 2 && loop.first < loop.last) loop.run(loop.context, loop.first++, 0);
  }

  // Returns when the team ends. Only number 0 needs to know the `count`.
  void join(Team* team, int number, int count) {
    if (number == 0) team->size = count;
    ++team->arrived;
    team->starting.notify();
    // The leader takes no tasks, since under OMP_PROC_BIND it shares the caller's core.
    number == 0 ? end_when_idle(team) : team->scheduler.serve(number);
  }

  // A Launch without OpenMP.
  void launch_plain_threads(Team* team, int count) {
    std::vector<std::thread> helpers;
    try {
      helpers.reserve(count);
      for (int number = 1; number < count; ++number) {
        helpers.emplace_back([this, team, number] { join(team, number, 0); });
      }
    } catch (const std::exception&) {  // those that started will do
    }
    join(team, 0, int(helpers.size()) + 1);
    for (std::thread& helper : helpers) helper.join();
  }

  // The parent's threads do not exist in a forked child, so their Team must not even be destroyed.
  void forget_team() {
    new (&team_) std::shared_ptr<Team>();
    taken_ = false;
  }

 private:
  // libgomp lets PyTorch's threads spin less while it counts ours too, so an idle team ends.
  static constexpr std::chrono::milliseconds IDLE{4000};

  void start_team(int workers) {
    end_team();
    if (!prepare_to_throw()) return;
    try {
      const auto team = std::make_shared<Team>(workers, spin_time_);
      std::thread([this, team, workers] {
        const int count = prepare_to_throw() ? startable_threads(workers, stack_bytes_) : 1;
        count > 1 ? launch_(team.get(), count) : join(team.get(), 0, 1);
      }).detach();
      team->starting.wait(0, [&] { return team->ready(); });
      team_ = team;
    } catch (const std::exception&) {  // no memory, or no more threads: the caller works alone
    }
  }

  void end_team() {
    if (!team_) return;
    team_->scheduler.stop();
    team_->ending.notify();
    team_.reset();
  }

  void end_when_idle(Team* team) {
    const Scheduler& scheduler = team->scheduler;
    for (uint64_t seen = 0; !team->ending.wait_for(IDLE, [&] { return scheduler.stopped(); });) {
      if (scheduler.loops_run() == seen && !taken_.exchange(true)) {
        if (team_.get() == team) end_team();
        taken_ = false;
      }
      seen = scheduler.loops_run();
    }
  }

  const Launch launch_;
  const int64_t spin_time_;
  const size_t stack_bytes_;
  std::atomic<bool> taken_{false};  // guards the next two
  std::shared_ptr<Team> team_;
};

// Never destroyed, since its threads may outlive the end of the program.
inline ThreadPool* pool = nullptr;

inline void create_pool(ThreadPool::Launch launch, int64_t spin_time, size_t stack_bytes) {
  pool = new ThreadPool(launch, spin_time, stack_bytes);
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { pool->forget_team(); });
#endif
}

}  // namespace ct
