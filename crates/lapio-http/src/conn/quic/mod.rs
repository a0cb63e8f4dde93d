//! QUIC, on `quinn-proto`: the UDP sockets of a server, and the connections on them.
//!
//! Each loop has a socket at each address, and a connection stays with the socket at which it began.
//! Its IDs name that socket and this process, so a packet that lands elsewhere is passed on.

mod congestion;
mod connection;
mod endpoint;
mod ids;
mod ports;
mod resets;
mod settings;
#[cfg_attr(not(unix), path = "no_succession.rs")]
mod succession;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{self, LocalBoxFuture};
use lapio::task::JoinSet;
use lapio::tls::rustls::ServerConfig;

pub use self::connection::{Connection, Wire, is_tls_failure};
use self::endpoint::Endpoint;
pub use self::ports::Ports;
use super::resources::Resources;
use crate::reload::Reloadable;

/// What runs on the connections of one loop, under one set of settings.
pub trait Application {
    fn tls(&self) -> Option<&Reloadable<ServerConfig>>;
    fn resources(&self) -> &Resources;
    /// Ends a connection of this loop that can be spared, if there is one, under any settings.
    fn make_room(&self) -> bool;
    fn serve(self: Rc<Self>, connection: Connection) -> LocalBoxFuture<'static, ()>;
}

/// Gives the application for a new connection.
pub type Newest = Rc<dyn Fn() -> Rc<dyn Application>>;

/// Serves the sockets of the loop with this index, until the server has stopped and their connections
/// have ended.
pub async fn serve(ports: Arc<Ports>, index: usize, newest: Newest) {
    let (mut changes, mut tasks) = (ports.changes(), JoinSet::new());
    let taking = async {
        loop {
            while tasks.try_join_next().is_some() {}
            for (socket, inbox) in ports.take_sockets(index) {
                tasks.spawn(Endpoint::run(ports.clone(), socket, inbox, newest.clone()));
            }
            let _ = changes.changed().await;
        }
    };
    let _: future::Either<((), _), _> =
        future::select(Box::pin(taking), Box::pin(ports.shutdown.triggered())).await;
    if index == 0 && ports.has_successor() {
        let none_left = async { while ports.is_serving() && changes.changed().await.is_ok() {} };
        let receiving = ports.succession.receive(|at, datagram| ports.deliver(at, datagram));
        future::select(Box::pin(receiving), Box::pin(none_left)).await;
    }
    while tasks.join_next().await.is_some() {}
}
