//! Imports point down only.

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] = &[
    ("proactor", &["os", "parker", "reactor"]),
    ("reactor", &["mailbox", "timers"]),
    ("os", &["buf", "threads"]),
    ("timers", &["slots"]),
    ("buf", &["sync"]),
    ("mailbox", &["sync"]),
    ("parker", &["spin", "sync"]),
    ("slots", &[]),
    ("spin", &[]),
    ("sync", &[]),
    ("threads", &["spin"]),
];

#[test]
fn imports_point_down_only() {
    let layers = layers::Layers { modules: LAYERS, exports: &[], forbidden: &[] };
    layers.check(env!("CARGO_MANIFEST_DIR"));
}
