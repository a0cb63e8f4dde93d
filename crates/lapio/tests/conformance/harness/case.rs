//! One test body, with what it needs in order to run.

use std::any::type_name;
use std::io;

use lapio::runtime::Backend;

pub struct Case {
    pub(super) name: &'static str,
    pub(super) body: Box<dyn FnOnce() + Send>,
    pub(super) need: Option<Need>,
    pub(super) backends: Backends,
    pub(super) is_simulated: bool,
    pub(super) is_task: bool,
}

/// What a case needs besides lapio itself.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub enum Need {
    /// `std` sockets or files, other threads, or the wall clock: things that a simulated backend does not see.
    RealOs,
    Fuse,
    /// Root, FUSE, loop devices and `mkfs.ext4`.
    BlockDevice,
    Strace,
    FourGibibytes,
}

#[derive(Clone, Copy)]
pub(super) enum Backends {
    Each,
    Only(Backend),
    Unnamed,
}

impl Need {
    pub(super) fn reason_to_ignore(self) -> Option<&'static str> {
        match self {
            Need::RealOs => None,
            Need::Fuse => Some("needs FUSE"),
            Need::BlockDevice => Some("needs root, FUSE and a loop device"),
            Need::Strace => Some("needs strace"),
            Need::FourGibibytes => Some("needs 4 GiB"),
        }
    }
}

impl Case {
    /// A case that starts as `fn main` does: on a thread that has not used lapio yet. It is named after `body`.
    pub fn plain<F: FnOnce() -> io::Result<()> + Send + 'static>(body: F) -> Case {
        Case::named::<F>(body)
    }

    /// A case that runs inside `lapio::run`.
    pub fn task<F, T>(body: F) -> Case
    where
        F: FnOnce() -> T + Send + 'static,
        T: Future<Output = io::Result<()>> + 'static,
    {
        let case = Case::named::<F>(|| {
            #[cfg(feature = "tokio")]
            if std::env::var_os(super::HOSTS).is_some() {
                lapio::runtime::Builder::new().host_tokio().init()?;
            }
            assert_eq!(Some(lapio::runtime::backend()), super::named_backend());
            lapio::run(async { body().await })
        });
        Case { is_task: true, ..case }
    }

    fn named<F>(body: impl FnOnce() -> io::Result<()> + Send + 'static) -> Case {
        let (_crate, name) = type_name::<F>().split_once("::").unwrap();
        Case {
            name,
            body: Box::new(|| body().unwrap()),
            need: None,
            backends: Backends::Each,
            is_simulated: super::SIMULATES,
            is_task: false,
        }
    }

    pub fn needs(self, need: Need) -> Case {
        Case { need: Some(need), ..self }
    }

    /// For a suite that does not run on the simulator as a whole.
    #[allow(dead_code)]
    pub fn simulated_too(self) -> Case {
        Case { is_simulated: true, ..self }
    }

    pub fn real_os(self) -> Case {
        self.needs(Need::RealOs)
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
impl Case {
    /// For a fault that only one backend can have.
    pub fn only(self, backend: Backend) -> Case {
        Case { backends: Backends::Only(backend), ..self }
    }

    /// Runs once, with lapio left to choose the backend.
    pub fn unnamed_backend(self) -> Case {
        Case { backends: Backends::Unnamed, ..self }
    }
}
