#include "kernels.h"

#include "cmfl.h"
#include "spectrum_fused.h"
#ifdef __AVX2__
#include "transformer.h"
#endif

#if !defined(SYNTHFACE_KERNELS)
#define SYNTHFACE_KERNELS kBaseline
#endif

namespace synthface::cpu {

static_assert(alignof(Workspace) <= kScratchAlignment);

const Kernels SYNTHFACE_KERNELS = {
    kLanes == 16  ? "avx512"
    : kLanes == 8 ? "avx2"
                  : "baseline",
    spectrum_scratch_bytes,
    spectrum,
    HalfLevels::bytes,
    finish_spectrum,
    {cmfl_forward, cmfl_backward},
    {cmfl_forward, cmfl_backward},
#ifdef __AVX2__
    &kBlockKernels,
#else
    nullptr,
#endif
};

}  // namespace synthface::cpu
