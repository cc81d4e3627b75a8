#!/usr/bin/env bash
# In the unpacked cssr-gpu.tar.xz, on an NVIDIA machine with PyTorch: runs the conformance tests and
# the benchmarks on CUDA and WGPU, and a short CIFAR-10 run. The results go to stdout.
#
#     scripts/run_gpu.sh [CIFAR-10 DIRECTORY]
#
# PEAK is the card's GFLOP/s with 16-bit operands and its GB/s, for the roofline; an H100's by default.
set -euo pipefail
data=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
logs=${LOGS:-$(mktemp -d)}
failed=0

# Nothing is timed yet, so PyTorch compiles its forms in parallel with the tests.
for shape in single cifar tiny embed large; do
    for op in errors,predict train gram,fit; do
        python3 benches/torch_peer.py --device cuda --shape $shape --op $op > "$logs/warm-$shape-$op" 2>&1 &
    done
done
for device in cuda wgpu; do
    CSSR_DEVICE=$device bin/conformance --nocapture > "$logs/conformance-$device" 2>&1 &
done
wait
for device in cuda wgpu; do
    echo "conformance on $device: $(grep '^test result' "$logs/conformance-$device" || tail -n 1 "$logs/conformance-$device")"
    grep -q '^test result: ok' "$logs/conformance-$device" || failed=1
done

# shellcheck disable=SC2086
python3 benches/compare.py --device cuda,wgpu --binary "$PWD/bin/kernels" --seconds 0.1 --portable \
    --peak ${PEAK:-800000 3000} 2> "$logs/benchmarks" || failed=1
bin/cifar10 --device cuda --split 3 --epochs 4 --out "$logs/runs" ${data:+--data "$data"} 2> "$logs/cifar10" || failed=1

echo "${SECONDS} s in all; the logs are in $logs"
exit $failed
