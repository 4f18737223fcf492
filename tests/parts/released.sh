# Sourced from the repository's root. Unpacks the last release from git into $released, unless it is there.

release=0.2.0
release_commit=7e45622
released=$PWD/target/released/$release

if [ ! -d "$released" ]; then
    mkdir -p target/released
    # It is renamed once it is whole, so an interrupted run leaves no half of a release behind.
    unpacking=$(mktemp -d target/released/unpacking.XXXXXX)
    if ! git archive $release_commit | tar -x -C "$unpacking"; then
        echo "Cannot read release $release from git. In a shallow clone, run: git fetch --unshallow" >&2
        exit 1
    fi
    mv "$unpacking" "$released"
fi
