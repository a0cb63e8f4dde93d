//! `lapio logd`, run as a process and reached through real sockets.

// Helpers that only the Unix cases use.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

#[path = "../binary/mod.rs"]
mod binary;
mod compressed;
mod config;
#[cfg(windows)]
#[path = "../console/mod.rs"]
mod console;
#[cfg(unix)]
mod deletion;
mod files;
mod format;
#[cfg(unix)]
#[path = "../full_pipe/mod.rs"]
mod full_pipe;
#[cfg(target_os = "linux")]
mod linux;
mod long;
#[cfg(unix)]
mod operation;
mod output;
mod relay;
mod relp;
#[cfg(target_os = "linux")]
mod rsyslog;
#[cfg(unix)]
mod senders;
mod sockets;
#[cfg(target_os = "linux")]
mod stopping;
mod support;
#[cfg(target_os = "linux")]
mod syncs;
mod tls;
#[cfg(windows)]
mod windows;
