//! Follows a path as the kernel does, and sets an alarm at each step.
//!
//! Each alarm is set before its step is looked at, so no change can fall between the two.

use std::cell::Cell;
use std::path::{Component, Path};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use lapio::fs::{self, Metadata};
use smallvec::SmallVec;

use super::{Alarm, Topic, Watch, Watcher};
use crate::limits;
use crate::off_loop::off_loop;
use crate::os::notify::Volume;

/// While it is intact, a path leads to the same inode, and that has not changed.
pub struct Route {
    alarms: SmallVec<[Rc<Alarm>; 2]>,
    /// The routes to its folder, and to where it leads if it is a symlink.
    before: SmallVec<[Rc<Route>; 2]>,
    /// The epoch in which it was last found intact.
    checked: Cell<Option<u64>>,
    /// The path under which other routes find it, if they do.
    shared_as: Option<Arc<Path>>,
    real: Arc<Path>,
    watch: Rc<Watch>,
    pub volume: Volume,
}

impl Route {
    pub fn is_intact(&self) -> bool {
        let epoch = Some(self.watch.watcher.epoch.get());
        let is_intact = self.checked.get() == epoch
            || (self.alarms.iter().all(|alarm| !alarm.has_rung.get())
                && self.before.iter().all(|route| route.is_intact()));
        self.checked.set(epoch.filter(|_| is_intact));
        is_intact
    }

    /// A route with no alarms yet, which ends where `self` does.
    fn extended(self: Rc<Self>) -> Route {
        let (real, watch, volume) = (self.real.clone(), self.watch.clone(), self.volume);
        let mut route = Route::to(real, watch, volume);
        route.before.push(self);
        route
    }

    fn to(real: Arc<Path>, watch: Rc<Watch>, volume: Volume) -> Route {
        let (alarms, before, checked) = Default::default();
        Route { alarms, before, checked, shared_as: None, real, watch, volume }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if let Some(path) = &self.shared_as {
            let mut routes = self.watch.watcher.routes.borrow_mut();
            // A newer route may have taken its place.
            if routes.get(path).is_some_and(|route| route.strong_count() == 0) {
                routes.remove(path);
            }
        }
    }
}

impl Watcher {
    /// A route that breaks when `stat` of `path` would stop giving `metadata`. `None` if `path` does
    /// not lead to `real`, or some part of it cannot be watched.
    pub async fn watch(
        self: &Rc<Self>,
        path: &Path,
        real: &Arc<Path>,
        metadata: &Metadata,
    ) -> Option<Rc<Route>> {
        self.notifier().filter(|notifier| notifier.has_room())?;
        let steps = &Cell::new(limits::ROUTE_STEPS);
        if metadata.is_dir() {
            let mut route = self.follow(path, steps).await?.extended();
            route.alarms.push(route.watch.alarm(Topic::AnyName));
            return (route.real == *real).then(|| Rc::new(route));
        }
        let Some(folder) = self.folder_of(path, real, steps).await else {
            return self.follow(path, steps).await.filter(|route| route.real == *real);
        };
        // The name needs no alarm: nothing can take it from the file without touching the file.
        let mut route = self.arrive(real.clone(), metadata).await?;
        route.before.push(folder);
        Some(Rc::new(route))
    }

    /// The route to a file's folder, if the file is no symlink, and is on that folder's volume.
    pub async fn way_to(
        self: &Rc<Self>,
        path: &Path,
        real: &Path,
        metadata: &Metadata,
    ) -> Option<Rc<Route>> {
        self.notifier().filter(|_| metadata.is_file())?;
        let way = self.folder_of(path, real, &Cell::new(limits::ROUTE_STEPS)).await?;
        (way.volume.device == metadata.id().0).then_some(way)
    }

    async fn folder_of(
        self: &Rc<Self>,
        path: &Path,
        real: &Path,
        steps: &Cell<usize>,
    ) -> Option<Rc<Route>> {
        let folder = self.follow(path.parent()?, steps).await?;
        (real.parent() == Some(&folder.real) && real.file_name() == path.file_name())
            .then_some(folder)
    }

    async fn follow(self: &Rc<Self>, path: &Path, steps: &Cell<usize>) -> Option<Rc<Route>> {
        let known = self.routes.borrow().get(path).and_then(Weak::upgrade);
        if let Some(route) = known.filter(|route| route.is_intact()) {
            return Some(route);
        }
        self.notifier().filter(|notifier| notifier.has_room())?;
        steps.set(steps.get().checked_sub(1)?);
        let mut route = Box::pin(self.take_last_step(path, steps)).await?;
        let path = route.shared_as.insert(path.into()).clone();
        let route = Rc::new(route);
        self.routes.borrow_mut().insert(path, Rc::downgrade(&route));
        Some(route)
    }

    async fn take_last_step(self: &Rc<Self>, path: &Path, steps: &Cell<usize>) -> Option<Route> {
        let Some(parent) = path.parent() else {
            return self.arrive(path.into(), &fs::metadata(path).await.ok()?).await;
        };
        let folder = self.follow(parent, steps).await?;
        let mut route = match path.components().next_back()? {
            Component::Normal(name) => {
                let (alarm, place) = (folder.watch.alarm_for_name(name), folder.real.join(name));
                let metadata = fs::symlink_metadata(&place).await.ok()?;
                let mut route = if metadata.is_symlink() {
                    let target = folder.real.join(fs::read_link(&place).await.ok()?);
                    self.follow(&target, steps).await?.extended()
                } else {
                    self.arrive(place.into(), &metadata).await?
                };
                route.alarms.push(alarm);
                route
            }
            Component::ParentDir => {
                self.follow(folder.real.parent().unwrap_or(&folder.real), steps).await?.extended()
            }
            _ => return None,
        };
        route.before.push(folder);
        Some(route)
    }

    /// Watches the inode at `real`, unless it can change with no event.
    async fn arrive(self: &Rc<Self>, real: Arc<Path>, metadata: &Metadata) -> Option<Route> {
        let device = metadata.is_local().then_some(metadata.id().0)?;
        let known = self.volumes.borrow().get(&device).copied();
        let volume = match known {
            Some(volume) => volume,
            None => {
                let path = real.clone();
                let volume = off_loop(move || Volume::of(&path, device)).await.flatten().ok()?;
                *self.volumes.borrow_mut().entry(device).or_insert(volume)
            }
        };
        if metadata.is_file() && metadata.links() > 1 && !volume.notifies_of_hard_links() {
            return None;
        }
        let mut route = Route::to(real.clone(), self.add(&real, metadata.is_dir())?, volume);
        route.alarms.push(route.watch.alarm(Topic::Itself));
        Some(route)
    }
}
