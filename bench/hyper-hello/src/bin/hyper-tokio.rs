//! hyper on tokio's single-threaded runtime, its cheapest: `hyper-tokio [h2c] ADDRESS`.
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpListener;

fn main() -> std::io::Result<()> {
    let speaks_http2 = std::env::args().any(|argument| argument == "h2c");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(hyper_hello::address()).await?;
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            let io = TokioIo::new(stream);
            if speaks_http2 {
                let http = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(io, service_fn(hyper_hello::hello)));
            } else {
                tokio::spawn(hyper_hello::serve(io, TokioTimer::new()));
            }
        }
    })
}
