#!/usr/bin/env bash
# Builds the GPU tests, the benchmarks and the CIFAR-10 example, and packs them with what they need
# into dist/cssr-gpu.tar.xz, for a GPU machine that has PyTorch but no Rust.
#
#     scripts/pack_gpu.sh [CARGO OPTIONS]
set -euo pipefail
cd "$(dirname "$0")/.."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/cssr-gpu
mkdir -p "$root"/{bin,benches,scripts,tests} dist

cargo "$@" build --profile pack --features cuda,wgpu --message-format json-render-diagnostics \
    --test conformance --bench kernels --example cifar10 |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r executable; do
        name=$(basename "$executable")
        cp "$executable" "$root/bin/${name%-*}"
    done
cp benches/*.py "$root/benches"
cp scripts/run_gpu.sh "$root/scripts"
cp -r tests/vectors "$root/tests"

# The executables share most of their code, so the dictionary must span two of them.
tar -c -C "$stage" cssr-gpu | xz --x86 --lzma2=preset=${XZ_PRESET:-6},dict=128MiB > dist/cssr-gpu.tar.xz
ls -l dist/cssr-gpu.tar.xz
