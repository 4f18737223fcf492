# Sourced from the repository's root. Installs the oldest Rust that is supported, and defines `old_cargo` to run it.

version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
toolchain=$PWD/.tools/rust-$version/env/bin
export CARGO_TARGET_DIR=$PWD/target/rust-$version CARGO_PROFILE_DEV_DEBUG=false

if [ -x "$toolchain/rustc" ]; then
    :
elif command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$(dirname "$toolchain")" -c conda-forge "rust=$version"
elif command -v rustup >/dev/null; then
    rustup toolchain install --no-self-update --profile minimal "$version"
    toolchain=$(dirname "$(rustup which --toolchain "$version" rustc)")
else
    echo "Rust $version is missing. Install rustup or micromamba" >&2
    exit 1
fi

old_cargo() { PATH=$toolchain:$PATH cargo "$@"; }
