#!/usr/bin/env bash
# Builds examples/wasm, and compares its predictions under Node.js 26 with those of a native binary.
#
#     scripts/check_wasm.sh CSSR_BINARY
#
# It adds the WebAssembly target with rustup, and installs wasm-bindgen in the target directory.
set -euo pipefail
executable=$(realpath "$1")
cd "$(dirname "$0")/.."
target_directory=${CARGO_TARGET_DIR:-target}
output_directory=$(mktemp -d)
trap 'rm -rf "$output_directory"' EXIT

rustup target add wasm32-unknown-unknown
version=$(cargo pkgid wasm-bindgen)
cargo install -q --debug --root "$target_directory/tools" --bin wasm-bindgen "wasm-bindgen-cli@${version##*@}"
cargo build --locked -p cssr-wasm-example --target wasm32-unknown-unknown
"$target_directory/tools/bin/wasm-bindgen" --target nodejs --out-dir "$output_directory" \
    "$target_directory/wasm32-unknown-unknown/debug/cssr_wasm_example.wasm"
node examples/wasm/compare.mts "$executable" "$output_directory"
