# Sourced from the repository's root. Puts Redis and PostgreSQL on PATH, and installs them if they are missing.
# A script that needs another program asks for it with `need`.

tools=$PWD/.tools
extend_path() {
    for directory in /usr/sbin /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/postgresql*/bin "$tools"/*/bin; do
        if [ -d "$directory" ]; then PATH=$PATH:$directory; fi
    done
}
has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else has sudo && sudo "$@"; fi; }

install_with_apt() {
    has apt-get && as_root apt-get update -qq && apt-cache show "$1" >/dev/null 2>&1 &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" >/dev/null
}
install_with_brew() { has brew && brew install "$1"; }
install_with_micromamba() { has micromamba && micromamba create -y -q -p "$tools/$1" -c conda-forge "$1"; }

# need PROGRAM DEBIAN_PACKAGE HOMEBREW_FORMULA CONDA_FORGE_PACKAGE
need() {
    has "$1" && return
    echo "Installing $1"
    install_with_apt "$2" || install_with_brew "$3" || install_with_micromamba "$4" || true
    extend_path
    has "$1" && return
    echo "$1 is missing. Install one of: apt-get install $2, brew install $3, micromamba install -c conda-forge $4" >&2
    exit 1
}

# Gives `moto-python`, which is a Python that has moto.
need_moto() {
    has moto-python && return
    echo "Installing moto"
    python3 -m venv "$tools/moto/env"
    "$tools/moto/env/bin/pip" install -q 'moto[dynamodb]==5.*' flask flask-cors
    mkdir -p "$tools/moto/bin"
    printf '#!/bin/sh\nexec "$(dirname "$0")/../env/bin/python" "$@"\n' >"$tools/moto/bin/moto-python"
    chmod +x "$tools/moto/bin/moto-python"
    extend_path
}

extend_path
need redis-server redis-server redis redis-server
need initdb postgresql postgresql@17 postgresql
# Debian's own `psql` is a slow script, and may pick another version than the server's.
PATH=$(dirname "$(readlink -f "$(command -v initdb)")"):$PATH
