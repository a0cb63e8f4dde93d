//! Leads one loop from a file's response to its compressed copy, with no hashing and no lock.
//!
//! The file handler shares one set of headers among the responses of one version of a file, and
//! makes a new set for the next. So the address of that set stands for the version.

use std::cell::RefCell;
use std::rc::{self, Rc};
use std::sync::{self, Arc};
use std::time::Instant;

use hashlink::LruCache;
use lapio::time;
use tokio::sync::SetOnce;

use super::cache::{Cache, Compressed, size_class};
use super::describe;
use crate::limits::compress as limits;
use crate::message::{Headers, Piece, Response, SharedHeaders};

pub struct Versions {
    pub cache: Arc<Cache>,
    known: RefCell<LruCache<(*const SharedHeaders, &'static str), Rc<Version>>>,
    /// For each class of size. A search holds a clone, which counts them.
    searches: [Rc<()>; limits::SIZE_CLASSES],
}

pub struct Version {
    /// Keeps the address from being given to another file's headers.
    _original: rc::Weak<SharedHeaders>,
    headers: Rc<SharedHeaders>,
    expires: Option<Instant>,
    /// `None` if the search failed. It leads nowhere if the cache has dropped the copy since.
    copy: SetOnce<Option<sync::Weak<Compressed>>>,
}

impl Versions {
    pub fn new(cache: Arc<Cache>) -> Self {
        let known = RefCell::new(LruCache::new(limits::KNOWN_VERSIONS));
        Versions { cache, known, searches: Default::default() }
    }

    /// A version whose copy has been found, or is being looked for.
    #[inline]
    pub fn get(&self, headers: &SharedHeaders, encoding: &'static str) -> Option<Rc<Version>> {
        let mut known = self.known.borrow_mut();
        let version = known.get(&(std::ptr::from_ref(headers), encoding))?;
        let is_lost = match version.copy.get() {
            Some(Some(copy)) => copy.strong_count() == 0,
            Some(None) => version.expires.is_none(),
            None => false,
        };
        let is_fresh = version.expires.is_none_or(|expires| time::now() < expires);
        (is_fresh && !is_lost).then(|| version.clone())
    }

    /// Starts to look for the copy, in a task that goes on if the client leaves. `None` if the file
    /// is too large, or too many are waiting.
    pub fn search(&self, response: &mut Response, encoding: &'static str) -> Option<Rc<Version>> {
        let (len, file) = (response.body.remaining()?, response.body.current().clone());
        let fits = len <= limits::LARGEST_FILE_BYTES.min(self.cache.limit as u64 / 2);
        let searches = (fits && len == file.len()).then(|| &self.searches[size_class(len)]);
        let counted = searches.filter(|it| Rc::strong_count(it) <= limits::QUEUED_FILES)?.clone();
        let original = response.headers.shared_mut().as_ref()?;
        let mut headers = Headers::from(original.clone());
        describe::as_encoded(&mut headers, encoding, true);
        let version = Rc::new(Version {
            _original: Rc::downgrade(original),
            headers: SharedHeaders::new(&headers),
            expires: matches!(file, Piece::File(_)).then(|| time::now() + limits::RECHECK),
            copy: SetOnce::new(),
        });
        self.known.borrow_mut().insert((Rc::as_ptr(original), encoding), version.clone());
        let (cache, sought) = (self.cache.clone(), version.clone());
        lapio::spawn(async move {
            let _counted = counted;
            let mut found = cache.recall(&file, encoding);
            if found.is_none() {
                // Whatever failed, the file is then sent as it is, which reports a fault of the disk.
                found = cache.get(file, encoding).await.ok();
            }
            let _ = sought.copy.set(found.as_ref().map(Arc::downgrade));
        });
        Some(version)
    }
}

impl Version {
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.copy.initialized()
    }

    pub async fn settle(&self) {
        let _ = time::timeout(limits::WAIT, self.copy.wait()).await;
    }

    /// Puts the copy in the place of the original, if there is one.
    #[inline]
    pub fn apply(&self, response: &mut Response) -> bool {
        let Some(bytes) = self.copy.get().and_then(|copy| copy.as_ref()?.upgrade()?.bytes()) else {
            return false;
        };
        *response.headers.shared_mut() = Some(self.headers.clone());
        response.body = bytes.into();
        true
    }
}
