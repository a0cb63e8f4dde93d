//! The fixed limits of sites, of their rules, and of what is kept about clients.

use super::MIB;

/// The clients whose pace one rate limit remembers. Past it, the one seen longest ago starts afresh.
pub const RATED_CLIENTS: usize = 65_536;
/// The locks that they are spread over.
pub const RATE_SHARDS: usize = 16;
/// The longest header of the PROXY protocol. Version 1 has a limit of its own.
pub const PROXY_HEADER_BYTES: usize = 4096;
pub const ERROR_PAGE_BYTES: usize = MIB;
/// The unreadable lines of a password file that get a warning each.
pub const REPORTED_LINES: usize = 20;
/// How often the rules are applied again to one request, after a rewrite or a backend's handover.
pub const DETOURS: usize = 10;
/// The memory for one rewrite's compiled expression.
pub const REWRITE_BYTES: usize = MIB;
/// The access logs of one server, each of which has a thread.
pub const ACCESS_LOGS: usize = 1024;
/// Folders being checked at once, at a start and for `/health`.
pub const FOLDER_CHECKS: usize = 64;
