// Runs one CUDA kernel on the host. Arrays come from standard input and go to standard output.
//
//   spectrum PLANES HEIGHT WIDTH LOW HIGH IS_UINT8 PLANE_STRIDE ROW_STRIDE COLUMN_STRIDE
//   finish   PLANES HEIGHT WIDTH LOW HIGH
//   cmfl     COUNT REDUCE
//   sides
#include <string>

#include "cuda/cmfl.cu"
#include "cuda/spectrum.cu"

using namespace synthface;

namespace {

char** words;

double next_number() { return atof(*words++); }

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  if (count && fread(values.data(), sizeof(T), count, stdin) != count) abort();
  return values;
}

// Outputs start as this, so that an element that is never written shows.
std::vector<float> unwritten(size_t count) { return std::vector<float>(count, 1e30f); }

void write(const std::vector<float>& values) {
  if (!values.empty()) fwrite(values.data(), sizeof(float), values.size(), stdout);
}

void run_spectrum(bool is_fused) {
  const int planes = next_number(), height = next_number(), width = next_number();
  const double low = next_number(), high = next_number();
  auto result = unwritten(planes * height * width);
  const auto out = make_spectrum_output(result.data(), planes, height, width, low, high);
  if (is_fused) {
    const bool is_uint8 = next_number();
    const int64_t plane = next_number(), row = next_number(), column = next_number();
    const auto bytes = read<char>(result.size() * (is_uint8 ? 1 : sizeof(float)));
    cuda::spectrum({bytes.data(), is_uint8, planes, 0, plane, row, column}, out, {});
  } else {
    const auto half = read<float>(planes * height * (width / 2 + 1) * 2);
    const auto offsets = read<float>(planes);
    cuda::finish_spectrum({half.data(), offsets.data(), false}, out, {});
  }
  write(result);
}

void run_cmfl() {
  const int count = next_number();
  const bool reduce = next_number();
  const auto a = read<float>(count), b = read<float>(count), target = read<float>(count);
  const auto joint = read<float>(count), upstream = read<float>(reduce ? 1 : count);
  const CmflInput<float> in{a.data(), b.data(), target.data(), joint.data(), count, 0.5f,
                            1.5f,     2.5f,     0.25f,         1.0,          reduce};
  auto loss = unwritten(upstream.size());
  auto grad_a = unwritten(count), grad_b = grad_a, grad_joint = grad_a;
  std::vector<double> sums(cuda::cmfl_partial_sums(count), NAN);
  cuda::cmfl_forward(in, loss.data(), sums.data(), {});
  cuda::cmfl_backward(in, {upstream.data(), grad_a.data(), grad_b.data(), grad_joint.data()}, {});
  for (const auto& values : {loss, grad_a, grad_b, grad_joint}) write(values);
}

}  // namespace

int main(int, char** arguments) {
  const std::string command = arguments[1];
  words = arguments + 2;
  const std::vector<int> sides = cuda::prepare_device();
  if (command == "sides") {
    write({sides.begin(), sides.end()});
  } else if (command == "cmfl") {
    run_cmfl();
  } else {
    run_spectrum(command == "spectrum");
  }
}
