//! What the server says of its health, and which metrics it shows.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use lapio::server::Server;

use super::HttpServer;
use super::metrics::Page;
use crate::conn::{self, Connections};
use crate::handlers::admin::Admin;
use crate::limits;

#[derive(Default)]
pub struct Reloads {
    applied: AtomicU64,
    refused: AtomicU64,
    is_behind: AtomicBool,
}

impl Reloads {
    pub fn count(&self, is_applied: bool) {
        if is_applied { &self.applied } else { &self.refused }.fetch_add(1, Relaxed);
        self.is_behind.store(!is_applied, Relaxed);
    }

    fn describe(&self, page: &mut Page) {
        page.family("reloads_total", "New configurations, by what came of them.");
        page.sample("", &[("result", "applied")], self.applied.load(Relaxed));
        page.sample("", &[("result", "refused")], self.refused.load(Relaxed));
        page.family("last_reload_failed", "1 while an older configuration is in force.");
        page.sample("", &[], u8::from(self.is_behind.load(Relaxed)));
    }
}

impl HttpServer {
    /// Answers `/health` and `/metrics` on the current loop, in plain HTTP and with no password. It
    /// goes on after [`stop`](Self::stop), to report that, and ends when the future is dropped.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        let (watched, counted) = (self.clone(), self.clone());
        let admin = Admin::new(async move || watched.trouble().await, move || counted.metrics());
        let connections = Connections::new(admin, conn::Settings::default());
        server.max_connections(limits::ADMIN_CONNECTIONS).serve(connections).await
    }

    async fn trouble(&self) -> Option<&'static str> {
        if self.shared.is_going_down() {
            return Some("stopping");
        }
        let exist = self.opened.get().folders.all_exist().await;
        (!exist).then_some("the folder to serve is missing")
    }

    fn metrics(&self) -> String {
        let (transport, opened) = (self.shared.transport.get(), self.opened.get());
        let mut page = Page::default();
        self.shared.metrics.describe(&mut page, transport.settings.is_timed);
        page.family("log_dropped_lines_total", "Access log lines that were not written.");
        page.sample("", &[], transport.log.dropped());
        self.https.describe(&mut page);
        self.reloads.describe(&mut page);
        #[cfg(feature = "proxy")]
        page.backends(opened.backends.iter().flat_map(|(_, it)| it.reports()));
        if let Some(cache) = &opened.compressed {
            page.family("compressed_cache_bytes", "Memory held by compressed copies of files.");
            page.sample("", &[], cache.bytes());
            page.family("compressed_files_total", "Versions of files that were compressed.");
            page.sample("", &[], cache.compressions_made());
        }
        page.text
    }
}
