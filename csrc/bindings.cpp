// The Python module. It takes addresses rather than tensors, so it does not depend on torch;
// synthface/ops checks every tensor before passing its address.
//
// The CPU and CUDA classes have the same methods. Their last argument, `queue`, is a number of
// threads on the CPU and a stream on CUDA.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <stdexcept>
#include <string>
#include <tuple>

#include "cpu/api.h"
#ifdef SYNTHFACE_CUDA
#include "cuda/api.h"
#endif

namespace py = pybind11;

namespace synthface {
namespace {

using Address = uintptr_t;
using OutputArguments = std::tuple<Address, int64_t, int, int, double, double>;
using BlockArguments = std::tuple<Address, Address, Address, int>;
using CmflAddresses = std::array<Address, 4>;
using CmflSettings = std::tuple<double, double, double, double, std::string>;

template <class T>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

SpectrumOutput spectrum_output(const OutputArguments& arguments) {
  const auto [address, planes, height, width, low, high] = arguments;
  return make_spectrum_output(at<float>(address), planes, height, width, low, high);
}

template <class Real>
CmflInput<Real> cmfl_input(const CmflAddresses& in, int64_t count, const CmflSettings& settings) {
  const auto& [alpha_0, alpha_1, gamma, lam, reduction] = settings;
  return {at<Real>(in[0]),
          at<Real>(in[1]),
          at<Real>(in[2]),
          at<Real>(in[3]),
          count,
          Real(alpha_0),
          Real(alpha_1),
          Real(gamma),
          Real(lam),
          reduction == "mean" ? 1.0 / count : 1.0,
          reduction != "none"};
}

cpu::BlockWeights block_weights(const BlockArguments& arguments) {
  const auto [pairs, scales, biases, width] = arguments;
  if (pairs % 64 || width % cpu::kHeadWidth) throw std::invalid_argument("unusable block weights");
  return {at<void>(pairs), at<float>(scales), at<float>(biases), width};
}

struct Cpu {
  const cpu::Kernels* kernels;

  cpu::Launch queue(Address threads) const { return {*kernels, int(threads)}; }
  static int partial_sums(int64_t) { return 0; }

  template <class Real>
  double cmfl_forward(const CmflInput<Real>& in, Real* loss, double*, Address threads) const {
    return cpu::cmfl_forward(in, loss, queue(threads));
  }
};

#ifdef SYNTHFACE_CUDA
struct Cuda {
  std::vector<int> fused_sides = cuda::prepare_device();

  cuda::Stream queue(Address stream) const { return {at<void>(stream)}; }
  static int partial_sums(int64_t count) { return cuda::cmfl_partial_sums(count); }

  template <class Real>
  double cmfl_forward(const CmflInput<Real>& in, Real* loss, double* sums, Address stream) const {
    cuda::cmfl_forward(in, loss, sums, queue(stream));
    return 0;
  }
};
#endif

// The type of the queue picks the cpu:: or cuda:: function.
template <class Device>
py::class_<Device> bind_device(py::module_& module, const char* name) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  py::class_<Device> device(module, name);
  device.def_static("partial_sums", &Device::partial_sums);
  device.def(
      "spectrum",
      [](const Device& self, Address pixels, bool is_uint8, int64_t channels,
         std::array<int64_t, 4> strides, OutputArguments out, Address queue) {
        spectrum(Pixels{at<void>(pixels), is_uint8, channels, strides[0], strides[1], strides[2],
                        strides[3]},
                 spectrum_output(out), self.queue(queue));
      },
      without_gil);
  device.def(
      "finish_spectrum",
      [](const Device& self, Address half, Address offsets, bool is_uint8, OutputArguments out,
         Address queue) {
        finish_spectrum(HalfSpectra{at<float>(half), at<float>(offsets), is_uint8},
                        spectrum_output(out), self.queue(queue));
      },
      without_gil);
  device.def(
      "cmfl_forward",
      [](const Device& self, CmflAddresses in, int64_t count, bool is_double,
         const CmflSettings& settings, Address loss, Address sums, Address queue) {
        auto run = [&](auto real) {
          using Real = decltype(real);
          return self.cmfl_forward(cmfl_input<Real>(in, count, settings), at<Real>(loss),
                                   at<double>(sums), queue);
        };
        return is_double ? run(0.0) : run(0.f);
      },
      without_gil);
  device.def(
      "cmfl_backward",
      [](const Device& self, CmflAddresses in, int64_t count, bool is_double,
         const CmflSettings& settings, CmflAddresses grads, Address queue) {
        auto run = [&](auto real) {
          using Real = decltype(real);
          return cmfl_backward(cmfl_input<Real>(in, count, settings),
                               CmflGradients<Real>{at<Real>(grads[0]), at<Real>(grads[1]),
                                                   at<Real>(grads[2]), at<Real>(grads[3])},
                               self.queue(queue));
        };
        return is_double ? run(0.0) : run(0.f);
      },
      without_gil);
  return device;
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  bind_device<Cpu>(module, "Cpu")
      .def_property_readonly("name", [](const Cpu& self) { return self.kernels->name; })
      .def_property_readonly("has_transformer",
                             [](const Cpu& self) { return self.kernels->block != nullptr; })
      .def("pack_block",
           [](const Cpu& self, Address matrices, const BlockArguments& weights) {
             self.kernels->block->pack(at<float>(matrices), block_weights(weights));
           })
      .def(
          "block",
          [](const Cpu& self, const BlockArguments& weights, Address tokens, Address out,
             int64_t pictures, int count, Address threads) {
            cpu::block(block_weights(weights), at<float>(tokens), at<float>(out), pictures, count,
                       self.queue(threads));
          },
          py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("fused_sides", [](const Cpu&) {
        return std::vector<int>(std::begin(cpu::kFusedSides), std::end(cpu::kFusedSides));
      });
  module.def("supported_cpus", [] {
    std::vector<Cpu> cpus;
    for (const cpu::Kernels* kernels : cpu::supported_kernels()) cpus.push_back({kernels});
    return cpus;
  });
#ifdef SYNTHFACE_CUDA
  bind_device<Cuda>(module, "Cuda").def(py::init()).def_readonly("fused_sides", &Cuda::fused_sides);
  module.attr("cuda_problem") = py::none();
#else
  module.attr("cuda_problem") = SYNTHFACE_CUDA_PROBLEM;
#endif
}

}  // namespace synthface
