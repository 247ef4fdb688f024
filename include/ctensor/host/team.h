// The process's one Crew, and the threads behind it.
//
// A host thread opens one long OpenMP region, or starts plain threads, and these serve the Crew. A new
// host has a pool of its own, so this works in a forked child, where the caller's would hang.
#pragma once

#include <exception>
#include <memory>

#include "ctensor/host/crew.h"
#include "ctensor/host/thread_state.h"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifndef _WIN32
#include <pthread.h>
#endif

namespace ct {

// How many of `wanted` threads, this one included, the system allows with room to spare. libgomp ends
// the process when it cannot start one.
inline int startable_threads(int wanted, size_t stack_bytes) {
  constexpr size_t STACK_AND_MEMORY = 9 << 20;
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
  const size_t large_stack = stack_bytes + THREAD_MEMORY_BYTES > STACK_AND_MEMORY ? stack_bytes : 0;
  while (wanted > 1 && !has_room(wanted * STACK_AND_MEMORY, wanted - 1, large_stack)) wanted /= 2;
  return std::max(wanted, 1);
}

struct Shift;

// Has `count` threads call `attend` at once, with this one as number 0.
inline void start_threads(Shift* shift, int count);

// A Crew with its host.
struct Shift {
  Crew crew;
  std::atomic<int> arrived{0}, size{-1};  // the size is known once its threads have started
  Bell starting, ending;

  Shift(int seats, int64_t patience) : crew(seats, patience) {}
  bool ready() const { return size >= 0 && arrived >= size; }
};

class Team {
 public:
  int64_t patience = 0;    // how long an idle helper polls
  size_t stack_bytes = 0;  // of each helper, if the user has set that

  void run(Loop loop) {
    // While another caller has the Crew, this one makes a start alone.
    while (loop.first < loop.last && (loop.threads < 2 || taken_.exchange(true))) {
      loop.perform(loop.first++, 0);
    }
    if (loop.first == loop.last) return;
    if (!shift_ || shift_->crew.seats() < loop.threads) begin_shift(loop.threads);
    loop.threads = shift_ ? std::min<int>(loop.threads, shift_->size) : 1;
    if (loop.threads > 1) account(shift_->crew.lead(loop));
    taken_ = false;
    while (loop.threads < 2 && loop.first < loop.last) loop.perform(loop.first++, 0);
  }

  void run_timed(Loop loop, Ledger* ledger) {
    Effort effort;
    loop.effort = &effort;
    const int64_t start = thread_nanoseconds();
    run(loop);
    ledger->caller += thread_nanoseconds() - start;
    ledger->ideal += std::max<int64_t>(effort.total / loop.threads, effort.longest);
  }

  // Whether help has lately cost more than it saved, as it does when others need the cores.
  bool resting() const { return rest_ends_ && nanoseconds() < rest_ends_; }

  void attend(Shift* shift, int number, int count) {
    const bool can_help = number && thread_state();  // the others take the tasks of one that cannot
    if (number == 0) shift->size = count;
    ++shift->arrived;
    shift->starting.ring();
    // The host only watches: under OMP_PROC_BIND it shares the caller's core.
    if (number == 0) watch(shift);
    if (can_help) shift->crew.serve(number);
  }

  // The parent's threads do not exist in a child, so its Shift must not even be destroyed.
  void forget_threads() {
    new (&shift_) std::shared_ptr<Shift>();
    taken_ = false;
  }

 private:
  // An idle Crew goes, since libgomp lets PyTorch's threads spin less while it counts ours too.
  static constexpr std::chrono::milliseconds IDLE{4000};
  static constexpr int64_t MOST_CREDIT = 4000000, LEAST_DEBT = 200000, LONGEST_REST = 200000000;
  static constexpr int64_t REST_PER_DEBT = 30;  // so trying again wastes a thirtieth of the time

  void account(int64_t saved) {
    credit_ = std::min(credit_ + saved, MOST_CREDIT);
    if (credit_ > -LEAST_DEBT) return;
    rest_ends_ = nanoseconds() + std::min(-credit_ * REST_PER_DEBT, LONGEST_REST);
    credit_ = 0;
  }

  void begin_shift(int seats) {
    end_shift();
    try {
      const auto shift = std::make_shared<Shift>(seats, patience);
      std::thread([this, shift, seats, stack = stack_bytes] {
        const int count = prepare_to_throw() ? startable_threads(seats, stack) : 1;
        count > 1 ? start_threads(shift.get(), count) : attend(shift.get(), 0, 1);
      }).detach();
      shift->starting.wait(0, [&] { return shift->ready(); });
      shift_ = shift;
      credit_ = MOST_CREDIT;
    } catch (const std::exception&) {  // no memory, or no more threads: the caller works alone
    }
  }

  void end_shift() {
    if (!shift_) return;
    shift_->crew.dismiss();
    shift_->ending.ring();
    shift_.reset();
  }

  void watch(Shift* shift) {
    for (uint64_t seen = 0; !shift->ending.doze(IDLE, [&] { return shift->crew.dismissed(); });) {
      if (shift->crew.loops() == seen && !taken_.exchange(true)) {
        if (shift_.get() == shift) end_shift();
        taken_ = false;
      }
      seen = shift->crew.loops();
    }
  }

  std::atomic<bool> taken_{false};  // guards the next two
  std::shared_ptr<Shift> shift_;
  int64_t credit_ = 0;
  std::atomic<int64_t> rest_ends_{0};
};

// Never destroyed, since its threads may outlive the end of the program.
inline Team* const team = new Team;

inline void start_threads(Shift* shift, int count) {
#ifdef _OPENMP
  // Not Cython's `parallel`, which asks Python about the GIL from a thread that Python does not know.
#pragma omp parallel num_threads(count)
  team->attend(shift, omp_get_thread_num(), omp_get_num_threads());
#else
  std::vector<std::thread> helpers;
  try {
    helpers.reserve(count);
    for (int number = 1; number < count; ++number) {
      helpers.emplace_back([=] { team->attend(shift, number, 0); });
    }
  } catch (const std::exception&) {
  }
  team->attend(shift, 0, int(helpers.size()) + 1);
  for (std::thread& helper : helpers) helper.join();
#endif
}

// False if the system has no slot left for the threads' states.
inline bool set_up_team(int64_t patience, size_t stack_bytes) {
  team->patience = patience;
  team->stack_bytes = stack_bytes;
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { team->forget_threads(); });
#endif
  return thread_slot.create();
}

}  // namespace ct
