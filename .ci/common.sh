# What the scripts in this folder share. They source it from the top of the repository.

# Builds the test program $2 of the package $1, with any further arguments for cargo, and prints its path.
build_test() {
    cargo test -p "$1" --test "$2" --no-run --message-format=json-render-diagnostics "${@:3}" |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | grep "/$2-"
}

# The same for the conformance suite.
build_suite() {
    build_test lapio conformance "$@"
}

# The same, optimised but with assertions, for where the suite's own CPU time is what counts.
build_quick_suite() {
    build_suite --profile quick --config 'profile.quick.inherits = "dev"' \
        --config profile.quick.opt-level=1 --config profile.quick.incremental=false
}

# Installs a Debian package, unless it is there already.
need() {
    dpkg -s "$1" &>/dev/null || { apt-get update -qq && apt-get install -y -qq "$1" >/dev/null; }
}
