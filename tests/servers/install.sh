# Sourced from the repository's root. Puts the servers that tests start on PATH, and installs the
# missing ones.

tools=$PWD/.tools
extend_path() {
    for directory in /usr/sbin /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/postgresql*/bin "$tools"/*/bin; do
        if [ -d "$directory" ]; then PATH=$PATH:$directory; fi
    done
}
has() { command -v "$1" >/dev/null; }

# need PROGRAM DEBIAN_PACKAGE HOMEBREW_FORMULA CONDA_FORGE_PACKAGE
need() {
    has "$1" && return
    echo "Installing $1"
    if has apt-get && [ "$(id -u)" = 0 ] && apt-get update -qq && apt-cache show "$2" >/dev/null 2>&1; then
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2" >/dev/null || true
    elif has brew; then
        brew install "$3" || true
    elif has micromamba; then
        micromamba create -y -q -p "$tools/$4" -c conda-forge "$4" || true
    fi
    extend_path
    has "$1" && return
    echo "$1 is missing. Install one of: apt-get install $2, brew install $3, micromamba install -c conda-forge $4" >&2
    exit 1
}

extend_path
need redis-server redis-server redis redis-server
need redis-sentinel redis-sentinel redis redis-server
need initdb postgresql postgresql@17 postgresql
need pgbouncer pgbouncer pgbouncer pgbouncer
need valkey-server valkey-server valkey valkey-server
need haproxy haproxy haproxy haproxy
need curl curl curl curl
need faketime faketime libfaketime libfaketime
need promtool prometheus prometheus prometheus

# The oldest Redis that is supported, under a name of its own. Only conda-forge still has it.
old_redis=$tools/redis-6.2
if ! has redis-server-6.2; then
    echo "Installing redis-server-6.2"
    has micromamba || { echo "Redis 6.2 is missing. Install micromamba, or put redis-server-6.2 on PATH" >&2; exit 1; }
    micromamba create -y -q -p "$old_redis/env" -c conda-forge redis-server=6.2
    mkdir -p "$old_redis/bin"
    ln -sf ../env/bin/redis-server "$old_redis/bin/redis-server-6.2"
    extend_path
fi
