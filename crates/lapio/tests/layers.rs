//! Imports point down only.

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] = &[
    ("sim", &["server", "signal"]),
    ("tls", &["compat"]),
    ("compat", &["pipe", "time"]),
    ("os", &["process", "signal"]),
    ("server", &["net", "task", "time"]),
    ("process", &["pipe"]),
    ("signal", &["net"]),
    ("stdio", &["net"]),
    ("pipe", &["net"]),
    ("net", &["fs"]),
    ("fs", &["framing", "task", "time"]),
    ("framing", &["engine"]),
    ("proactor", &["task", "time"]),
    ("task", &["op"]),
    ("op", &["runtime"]),
    ("time", &["runtime"]),
    ("testing", &["runtime"]),
    ("runtime", &["engine"]),
    ("engine", &[]),
    ("reactor", &[]),
];

/// What the root exports, and from where.
const EXPORTS: &[(&str, &str)] = &[
    ("Buf", "engine"),
    ("BufMut", "engine"),
    ("Op", "op"),
    ("run", "runtime"),
    ("drain", "runtime"),
    ("batch", "runtime"),
    ("defer", "runtime"),
    ("spawn", "task"),
    ("spawn_blocking", "task"),
];

#[test]
fn imports_point_down_only() {
    let layers = layers::Layers { modules: LAYERS, exports: EXPORTS, forbidden: &[] };
    layers.check(env!("CARGO_MANIFEST_DIR"));
}
