#!/usr/bin/env bash
# Builds the kernels, runs the GPU tests and compute-sanitizer, and prints the benchmark tables.
# It needs no network. PYTHON names the interpreter; arguments replace the list of tests.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 SYNTHFACE_REQUIRE_GPU=1
logs=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$logs"' EXIT
declare -A started
failed=()

start() {
    local name=$1
    shift
    "$@" >"$logs/$name" 2>&1 &
    started[$name]=$!
}

report() {
    wait "${started[$1]}" || failed+=("$1")
    echo "== $1 (at $SECONDS s)"
    cat "$logs/$1"
}

benchmark() {
    echo "== benchmarks/$1.py (at $SECONDS s)"
    "$python" "benchmarks/$1.py" "${@:2}" || failed+=("benchmarks/$1.py")
}

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'

# Nothing is timed yet, so these fill torch.compile's cache beside the build and the tests.
for op in spectrum cmfl; do
    start "warm-$op" env SYNTHFACE_KERNELS=reference \
        "$python" "benchmarks/$op.py" --device cuda --seconds 0
done

"$python" setup.py --quiet build_ext --inplace
echo "== built (at $SECONDS s)"

pytest=("$python" -m pytest -q -m gpu -p no:cacheprovider --tb=short)
# Other test files import optional packages that a GPU machine need not have.
(($#)) || set -- tests/ops $(grep -rl --include='test_*.py' --exclude-dir=ops mark.gpu tests)
start tests "${pytest[@]}" -rsfE "$@"
for tool in memcheck racecheck; do
    # Without torch's caching allocator, an access beyond a tensor is beyond an allocation.
    start "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
        compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=synthface \
        "${pytest[@]}" tests/ops/test_cuda.py::test_every_kernel_on_small_input
done
for name in tests memcheck racecheck; do
    report "$name"
done
wait

benchmark spectrum --device cuda
benchmark cmfl --device cuda
if [[ -f benchmarks/training.py ]]; then
    benchmark training
fi

if ((${#failed[@]})); then
    echo "Failed: ${failed[*]}"
    exit 1
fi
echo "All GPU checks passed in $SECONDS s."
