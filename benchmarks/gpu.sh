#!/usr/bin/env bash
# Runs every GPU test and benchmark, and lists the steps that failed. docs/gpu.md says what it needs.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export CUDA_DEVICE_MAX_CONNECTIONS=32 SIDELIGHT=$PWD/target/release/sidelight
out=target/gpu failed=()

step() {
  echo "== $*"
  "$@" || failed+=("$*")
}

rust_tests() {
  cargo test --release -p sidelight-kernels -p sidelight-attack -p sidelight-learn --test main --no-fail-fast "$@"
}

sanitized() {
  local runner="compute-sanitizer --error-exitcode 1 --tool $1"
  rust_tests --config "target.'cfg(all())'.runner='$runner --require-cuda-init no'" -- --ignored --test-threads 1 \
    each_cuda_operation matches_pytorch on_cuda integer_sums
}

nvidia-smi && mkdir -p $out || exit
cargo build --release -p sidelight-cli -p sidelight-learn --bins --example device || exit

step rust_tests -- --ignored --test-threads 1
step python3 -m pytest -q -rs tests/test_gpu.py -k both_devices
for tool in memcheck racecheck synccheck; do
  step sanitized $tool
done
step python3 benchmarks/learning.py cuda
step python3 benchmarks/gpu_products.py
step "$SIDELIGHT" simulate --preset masked-benchmark -o $out/masked.h5
step "$SIDELIGHT" search $out/masked.h5 --exact --net mlp --model hw --loss flr,cer,cce --device cuda \
  -o $out/search --report $out/search.html

((${#failed[@]} == 0)) || { printf 'FAILED: %s\n' "${failed[@]}" && exit 1; }
echo "All steps passed."
