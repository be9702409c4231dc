#include "api.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "threads.h"

namespace synthface::cpu {
namespace {

constexpr int64_t kSamplesPerTask = 4096;

// A large output is usually fresh memory, and faulting it in 4 KiB at a time can take longer than
// computing it.
void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (uintptr_t(data) + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <class Input>
void for_each_plane(void (*kernel)(const Input&, const SpectrumOutput&, int64_t, void*),
                    const Input& input, const SpectrumOutput& out, int64_t scratch_bytes,
                    int threads) {
  struct alignas(kScratchAlignment) Block {
    char bytes[kScratchAlignment];
  };
  prefer_huge_pages(out.data, out.planes * out.height * out.width * sizeof(float));
  const int64_t blocks = scratch_bytes / sizeof(Block) + 1;
  const std::unique_ptr<Block[]> scratch(new Block[blocks * workers_for(out.planes, threads)]);
  parallel_for(out.planes, threads, [&](int64_t plane, int worker) {
    kernel(input, out, plane, &scratch[worker * blocks]);
  });
}

// The ranges, and the order in which their sums are added, depend on the count alone.
template <class SumRange>
double sum_ranges(int64_t samples, int threads, SumRange sum_range) {
  std::vector<double> sums((samples + kSamplesPerTask - 1) / kSamplesPerTask);
  parallel_for(sums.size(), threads, [&](int64_t task, int) {
    sums[task] = sum_range(task * kSamplesPerTask, std::min(samples, (task + 1) * kSamplesPerTask));
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

const auto& cmfl_kernels(const Kernels& kernels, float) { return kernels.cmfl_float; }
const auto& cmfl_kernels(const Kernels& kernels, double) { return kernels.cmfl_double; }

bool is_fused(int side) { return std::count(std::begin(kFusedSides), std::end(kFusedSides), side); }

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef SYNTHFACE_X86_KERNELS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      supported.push_back(&kAvx512);
    }
    supported.push_back(&kAvx2);
  }
#endif
  supported.push_back(&kBaseline);
  return supported;
}

void spectrum(const Pixels& pixels, const SpectrumOutput& out, Launch launch) {
  if (!is_fused(out.height) || !is_fused(out.width)) {
    throw std::invalid_argument("no fused CPU kernel for planes of this size");
  }
  for_each_plane(launch.kernels.spectrum, pixels, out,
                 launch.kernels.spectrum_scratch_bytes(out.height, out.width), launch.threads);
}

void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, Launch launch) {
  for_each_plane(launch.kernels.finish_spectrum, half, out,
                 launch.kernels.finish_scratch_bytes(out.height, out.width), launch.threads);
}

template <class Real>
double cmfl_forward(const CmflInput<Real>& in, Real* loss, Launch launch) {
  const double total = sum_ranges(in.count, launch.threads, [&](int64_t begin, int64_t end) {
    return cmfl_kernels(launch.kernels, Real{}).forward(in, loss, begin, end);
  });
  if (in.reduce) *loss = Real(total * in.scale);
  return total * in.scale;
}

template <class Real>
double cmfl_backward(const CmflInput<Real>& in, const CmflGradients<Real>& out, Launch launch) {
  for (Real* gradient : {out.a, out.b, out.joint}) {
    if (gradient) prefer_huge_pages(gradient, in.count * sizeof(Real));
  }
  return in.scale * sum_ranges(in.count, launch.threads, [&](int64_t begin, int64_t end) {
           return cmfl_kernels(launch.kernels, Real{}).backward(in, out, begin, end);
         });
}

template double cmfl_forward(const CmflInput<float>&, float*, Launch);
template double cmfl_forward(const CmflInput<double>&, double*, Launch);
template double cmfl_backward(const CmflInput<float>&, const CmflGradients<float>&, Launch);
template double cmfl_backward(const CmflInput<double>&, const CmflGradients<double>&, Launch);

}  // namespace synthface::cpu
