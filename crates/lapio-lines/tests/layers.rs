//! Imports point down only.

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] =
    &[("lossy", &["file"]), ("file", &["os", "target"]), ("os", &["target"]), ("target", &[])];

/// What the root exports, and from where.
const EXPORTS: &[(&str, &str)] = &[
    ("LineFile", "file"),
    ("Shortfall", "file"),
    ("count", "target"),
    ("whole_len", "target"),
    ("Target", "target"),
];

#[test]
fn imports_point_down_only() {
    let layers = layers::Layers { modules: LAYERS, exports: EXPORTS, forbidden: &[] };
    layers.check(env!("CARGO_MANIFEST_DIR"));
}
