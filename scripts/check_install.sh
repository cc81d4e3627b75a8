#!/usr/bin/env bash
# Installs the last commit in an empty directory, as a new user would, and runs what it installed.
#
#     scripts/check_install.sh [STEP...]
#
#     git         the README's program, with a git dependency
#     packages    the README's program, with the packaged crates
#     command     the command, from git and from the packaged crates
#     benchmarks  the cifar10 example, with the packaged crates
#     wgpu        the README's program on WGPU; requires a Vulkan device
#
# All steps run by default. Between them, `command` and `benchmarks` compile every packaged crate.
set -euo pipefail
steps=${*:-git packages command benchmarks wgpu}
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$temp_directory/target}
cd "$temp_directory"
git clone -q "$checkout" source
git_url=file://$temp_directory/source
patch_config=$temp_directory/packages.toml

# Prints the README's first code block in the language $1.
extract_code_block() {
    awk -v fence="\`\`\`$1" '$0 == fence { in_block = 1; next } in_block && /^```/ { exit } in_block' source/README.md
}

# Packages every crate, and patches crates.io with the unpacked libraries.
unpack_packages() {
    local crate
    (cd source && cargo package -q --locked --workspace --exclude cssr-workspace --no-verify)
    echo '[patch.crates-io]' > "$patch_config"
    for crate in source/crates/*; do
        crate=$(basename "$crate")
        mkdir -p "packages/$crate"
        tar -xzf "$CARGO_TARGET_DIR/package/$crate"-[0-9]*.crate -C "packages/$crate" --strip-components 1
        rm "packages/$crate/Cargo.lock"
        [ "$crate" = cssr-cli ] || echo "$crate.path = '$temp_directory/packages/$crate'" >> "$patch_config"
    done
}

# Runs the README's program in the new project $1, with $2 as its dependency on cssr.
# The other arguments go to `cargo run`.
run_readme_program() {
    local project=$1 dependency=$2
    shift 2
    cargo new -q --vcs none "$project"
    extract_code_block toml | sed -e '/^\[dependencies\]/d' -e "s|^cssr = .*|cssr = $dependency|" >> "$project/Cargo.toml"
    extract_code_block rust > "$project/src/main.rs"
    if [ "$project" = wgpu-only ]; then
        sed -i 's/"flex"/"flex", "wgpu"/' "$project/Cargo.toml"
        sed -i 's/Device::flex()/Device::wgpu(burn::tensor::DeviceKind::DefaultDevice)/' "$project/src/main.rs"
    fi
    (cd "$project" && cargo run -q "$@") | cut -d, -f1 | diff - <(printf 'finch\nwren\nunknown\n')
    echo "ok: $project"
}

# Installs the command, fits a model and predicts with it. The arguments go to `cargo install`.
run_command() {
    rm -rf root
    cargo install -q --debug --root root "$@"
    awk 'BEGIN { print "label,x,y,z"; for (i = 0; i < 60; i++) print i % 2 "," i % 2 "," 1 - i % 2 "," i / 600 }' > data.csv
    root/bin/cssr fit data.csv -o model.cssr > /dev/null
    root/bin/cssr predict model.cssr data.csv --format csv | grep -c '^30,0,0,' > /dev/null
    echo "ok: cargo install $1"
}

# Builds the cifar10 example in a new project, and checks its help text.
run_benchmark_example() {
    cargo new -q --vcs none benchmark-example
    printf '%s\n' 'cssr-benchmarks = "0.1"' 'clap = { version = "4", features = ["derive"] }' >> benchmark-example/Cargo.toml
    cp source/examples/cifar10.rs benchmark-example/src/main.rs
    (cd benchmark-example && cargo run -q --config "$patch_config" -- --help) | grep -c -e --recipe > /dev/null
    echo "ok: benchmark-example"
}

unpack_packages
for step in $steps; do
    case $step in
        git) run_readme_program by-git "{ git = '$git_url' }" ;;
        packages) run_readme_program by-packages '"0.1"' --config "$patch_config" ;;
        command)
            run_command --git "$git_url" cssr-cli
            run_command --path packages/cssr-cli --config "$patch_config"
            ;;
        benchmarks) run_benchmark_example ;;
        wgpu) run_readme_program wgpu-only "{ git = '$git_url' }" ;;
        *) echo "unknown step \"$step\"; choose git, packages, command, benchmarks or wgpu" >&2 && exit 2 ;;
    esac
done
