// libgomp ends the process when it cannot start a thread, so a team is tried out before it grows.
#pragma once

#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ct {

// How many of `wanted` threads, the caller included, the system allows. Each calling thread has an
// OpenMP pool of its own, and so its own record of what has worked.
inline int startable_threads(int wanted) {
  thread_local int proven = 1;
  if (wanted <= proven) return wanted;
  std::mutex gate;
  std::vector<std::thread> trials;
  try {
    const std::lock_guard<std::mutex> closed(gate);  // keeps them all alive at once
    trials.reserve(wanted);
    while (int(trials.size()) + 1 < wanted) {
      trials.emplace_back([&gate] { const std::lock_guard<std::mutex> passed(gate); });
    }
  } catch (const std::exception&) {
  }
  const int started = int(trials.size()) + 1;
  for (std::thread& trial : trials) trial.join();
  // At the limit, leave the rest of the process some room.
  const int usable = started == wanted ? wanted : started / 2;
  return proven = usable > proven ? usable : proven;
}

}  // namespace ct
