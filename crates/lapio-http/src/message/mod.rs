//! Requests, responses and their bodies, whichever protocol carries them.

mod body;
mod budget;
mod connection;
mod fault;
mod file;
mod headers;
mod hints;
mod pipe;
mod quota;
mod read_ahead;
mod request;
mod response;
mod routing;
mod script;
pub mod syntax;

pub use self::body::Body;
pub(crate) use self::body::{Part, Piece, Splicer};
pub use self::budget::{Budget, Lease};
pub use self::connection::{ClientCertificates, ConnectionState, LocalAddress};
pub(crate) use self::fault::BodyFault;
pub use self::file::{OpenFile, SnapshotMemory};
pub use self::headers::Headers;
pub(crate) use self::headers::SharedHeaders;
pub use self::hints::Hints;
pub use self::pipe::{BodySender, Feed};
pub use self::quota::{Quota, Share};
pub use self::read_ahead::{FileRange, Holding};
pub use self::request::Request;
pub use self::response::{OnUpgrade, Response};
pub use self::routing::{BackendUse, Detour, Routing};
pub use self::script::Script;
