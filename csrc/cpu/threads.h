// Runs tasks on torch's own OpenMP threads, without linking to an OpenMP runtime.
//
// Those threads spin for a while after every torch operator, so a second pool would have to fight
// them for the cores.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>

namespace synthface::cpu {

using OpenMpParallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

inline OpenMpParallel openmp_parallel = [] {
  // A forked child inherits OpenMP's record of its threads, but not the threads.
  pthread_atfork(nullptr, nullptr, [] { openmp_parallel = nullptr; });
  return reinterpret_cast<OpenMpParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
}();

inline int workers_for(int64_t tasks, int threads) {
  return threads < 1 ? 1 : tasks < threads ? int(tasks) : threads;
}

// Calls run(task, worker) for every task, with worker < workers_for(tasks, threads).
template <class Run>
void parallel_for(int64_t tasks, int threads, Run run) {
  const int workers = workers_for(tasks, threads);
  std::atomic<int64_t> next_task{0};
  std::atomic<int> next_worker{0};
  auto work = [&] {
    const int worker = next_worker++;
    if (worker >= workers) return;
    for (int64_t task; (task = next_task++) < tasks;) run(task, worker);
  };
  if (workers > 1 && openmp_parallel) {
    // Asking for fewer threads than torch does would make the runtime end the others.
    return openmp_parallel([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work,
                           threads, 0);
  }
  std::vector<std::thread> helpers;
  try {
    for (int i = 1; i < workers; ++i) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start take all the tasks.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace synthface::cpu
