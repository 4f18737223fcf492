# Sourced from the repository's root. Unpacks release 0.1.0 from git into $released, unless it is
# there, for the checks that compare with it.

released=$PWD/target/released/0.1.0

if [ ! -d "$released" ]; then
    mkdir -p target/released
    # It is renamed once it is whole, so an interrupted run leaves no half of a release behind.
    unpacking=$(mktemp -d target/released/unpacking.XXXXXX)
    if ! git archive 0aa10e0 | tar -x -C "$unpacking"; then
        echo "Cannot read release 0.1.0 from git. In a shallow clone, run: git fetch --unshallow" >&2
        exit 1
    fi
    mv "$unpacking" "$released"
fi
