//! The parts that need the system's help, which only Linux gives.

cfg_select! {
    all(
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
    ) => {
        mod linux;
        pub use linux::*;
    }
    _ => {
        mod other;
        pub use other::*;
    }
}
