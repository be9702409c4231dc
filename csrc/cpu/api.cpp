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
constexpr int kMostTokensPerTask = 132;  // Their values stay in a core's own cache.

// Aligned, uninitialised memory for each worker.
class Scratches {
 public:
  Scratches(int64_t bytes, int workers)
      : lines_(bytes / sizeof(Line) + 1), memory_(new Line[lines_ * workers]) {}
  void* operator[](int worker) const { return &memory_[worker * lines_]; }

 private:
  struct alignas(kScratchAlignment) Line {
    char bytes[kScratchAlignment];
  };
  int64_t lines_;
  std::unique_ptr<Line[]> memory_;
};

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
  prefer_huge_pages(out.data, out.planes * out.height * out.width * sizeof(float));
  const Scratches scratch(scratch_bytes, workers_for(out.planes, threads));
  parallel_for(out.planes, threads, [&](int64_t plane, int worker) {
    kernel(input, out, plane, scratch[worker]);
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
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni")) {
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

void block(const BlockWeights& weights, const float* tokens, float* out, int64_t pictures,
           int count, Launch launch) {
  if (!pictures || !count) return;
  const BlockKernels& kernels = *launch.kernels.block;
  const int width = weights.width, threads = std::max(launch.threads, 1);
  const int parts = round_up((count - 1) / kMostTokensPerTask + 1, threads);
  const int rows = round_up((count - 1) / parts + 1, kernels.tile_rows);
  // `mix` keeps 8 bytes for each value of its rows, and `attend` under 400 for each token.
  const int64_t bytes = std::max(int64_t(rows + 1) * (8 * width + 8), int64_t(count + 64) * 400);
  const Scratches scratch(bytes, threads), heads(3 * sizeof(float) * count * width, 1);
  auto* const of_heads = static_cast<float*>(heads[0]);
  for (int64_t picture = 0; picture < pictures; ++picture) {
    const int64_t start = picture * count * width;
    const BlockPass pass{weights, tokens + start, out + start, of_heads, count};
    const auto share_rows = [&](auto stage) {
      parallel_for((count - 1) / rows + 1, threads, [&](int part, int worker) {
        stage(pass, part * rows, std::min(rows, count - part * rows), scratch[worker]);
      });
    };
    share_rows(kernels.project);
    parallel_for(width / kHeadWidth, threads,
                 [&](int head, int worker) { kernels.attend(pass, head, scratch[worker]); });
    share_rows(kernels.mix);
  }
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
