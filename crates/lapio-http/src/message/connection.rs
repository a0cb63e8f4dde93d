//! What handlers keep for a client's connection, from one of its requests to the next.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

/// One value of each type. Clones share the values.
#[derive(Clone, Default)]
pub struct ConnectionState(Rc<RefCell<Vec<Rc<dyn Any>>>>);

impl ConnectionState {
    pub fn add<T: 'static>(&self, value: T) {
        self.0.borrow_mut().push(Rc::new(value));
    }

    pub fn get<T: 'static>(&self) -> Option<Rc<T>> {
        self.0.borrow().iter().find_map(|value| value.clone().downcast().ok())
    }

    pub fn get_or_default<T: Default + 'static>(&self) -> Rc<T> {
        self.get().unwrap_or_else(|| {
            let value = Rc::<T>::default();
            self.0.borrow_mut().push(value.clone());
            value
        })
    }
}

impl fmt::Debug for ConnectionState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ConnectionState").finish_non_exhaustive()
    }
}

/// The chain that a TLS client has proved to be its own.
pub struct ClientCertificates(pub Vec<Vec<u8>>);

/// Where a connection arrived, on a server whose sites have addresses of their own.
pub struct LocalAddress(pub std::net::SocketAddr);
