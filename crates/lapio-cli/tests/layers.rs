//! Imports point down only.

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] = &[
    ("doctor", &["serve"]),
    ("serve", &["activation", "diagnostics", "toml_file", "values"]),
    ("logd", &["activation", "diagnostics", "toml_file", "values"]),
    ("activation", &["os"]),
    ("diagnostics", &[]),
    ("toml_file", &[]),
    ("values", &[]),
    ("os", &[]),
];

#[test]
fn imports_point_down_only() {
    let layers = layers::Layers { modules: LAYERS, exports: &[], forbidden: &[] };
    layers.check(env!("CARGO_MANIFEST_DIR"));
}
