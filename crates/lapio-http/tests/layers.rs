//! Imports point down only.

/// Each top-level module, and those that it may use. What they may use, it may use too.
const LAYERS: &[(&str, &[&str])] = &[
    ("server", &["config", "client"]),
    ("client", &["conn"]),
    ("config", &["conn", "handlers"]),
    ("handlers", &["handler", "cache"]),
    ("conn", &["handler", "proto", "reload", "off_loop"]),
    ("handler", &["message"]),
    ("proto", &["message"]),
    ("cache", &["message", "reload", "off_loop"]),
    ("message", &["buffers", "clients", "counters", "error", "os"]),
    ("clients", &["error"]),
    ("reload", &["error"]),
    ("error", &["limits"]),
    ("buffers", &[]),
    ("counters", &[]),
    ("limits", &[]),
    ("off_loop", &[]),
    ("os", &[]),
];

/// `proto` does no I/O, and a handler never names a socket.
const FORBIDDEN: &[(&str, &[&str])] = &[
    ("proto", &["lapio::net", "lapio::fs", "lapio::time", "lapio::spawn"]),
    ("handlers", &["lapio::net"]),
];

#[test]
fn imports_point_down_only() {
    let layers = layers::Layers { modules: LAYERS, exports: &[], forbidden: FORBIDDEN };
    layers.check(env!("CARGO_MANIFEST_DIR"));
}
