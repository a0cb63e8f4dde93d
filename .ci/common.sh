# What the scripts in this folder share. They source it from the top of the repository.

# Builds the conformance suite, with any arguments for cargo, and prints its path.
build_suite() {
    build_tests -p lapio --test conformance "$@" | cut -d' ' -f2-
}

# Builds the test programs that cargo's arguments name. Prints each one's crate folder and its path, on a line.
build_tests() {
    cargo test --no-run --message-format=json-render-diagnostics "$@" |
        sed -n 's|.*"manifest_path":"[^"]*/\([^/"]*\)/Cargo.toml".*"executable":"\([^"]*/deps/[^"]*\)".*|\1 \2|p'
}

# Installs a Debian package, unless it is there already.
need() {
    dpkg -s "$1" &>/dev/null || { apt-get update -qq && apt-get install -y -qq "$1" >/dev/null; }
}
