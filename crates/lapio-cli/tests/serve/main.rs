//! `lapio serve`, tested as its users meet it: the real binary, through real sockets.

// Helpers that only the Unix cases use.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
mod acme;
#[path = "../binary/mod.rs"]
mod binary;
mod bodies;
mod certificates;
#[cfg(unix)]
mod changes;
mod clients;
mod command;
mod compress;
#[cfg(windows)]
#[path = "../console/mod.rs"]
mod console;
#[cfg(target_os = "linux")]
mod counting;
mod credentials;
#[cfg(unix)]
mod descriptors;
#[cfg(target_os = "linux")]
mod django;
mod downloads;
mod embedding;
mod files;
mod freshness;
#[cfg(unix)]
#[path = "../full_pipe/mod.rs"]
mod full_pipe;
#[cfg(target_os = "linux")]
mod grpc;
mod http1;
mod http2;
#[cfg(unix)]
mod http2_clients;
mod http2_defences;
mod http3;
#[cfg(unix)]
mod http3_changes;
#[cfg(target_os = "linux")]
mod http3_clients;
mod http3_defences;
mod listing;
#[cfg(unix)]
mod operation;
mod paths;
#[cfg(unix)]
mod php;
mod proxy;
#[cfg(unix)]
mod proxy_limits;
#[cfg(target_os = "linux")]
mod recipes;
mod routing;
#[cfg(unix)]
mod secrets;
mod settings;
mod siblings;
mod site;
mod sites;
mod streams;
mod stress;
mod support;
mod tls;
#[cfg(target_os = "linux")]
mod watches;
#[cfg(windows)]
mod windows;
