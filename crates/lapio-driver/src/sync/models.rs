//! loom models of the mailbox, the parker and the buffer pool. A lost wake-up shows as a deadlock,
//! and a block that is written while another thread may still read it as a causality violation.

use super::Doorbell;
use crate::buf::{Buf, BufMut};
use crate::mailbox::Mailbox;
use crate::parker::Parker;
use loom::cell::UnsafeCell;
use loom::thread;
use std::rc::Rc;
use std::sync::Arc;

fn mailbox<T>() -> (Rc<Mailbox<T>>, Arc<Doorbell>) {
    let doorbell = Arc::new(Doorbell::default());
    (Rc::new(Mailbox::new(doorbell.clone().into())), doorbell)
}

/// Turns a loop until it has what each thread posted.
fn collect_from(threads: &[&'static [u8]]) -> Vec<u8> {
    let (mailbox, doorbell) = mailbox();
    for &messages in threads {
        let mailbox = mailbox.clone();
        thread::spawn(move || messages.iter().for_each(|&one| mailbox.post(one).unwrap()));
    }
    let mut collected = Vec::new();
    while collected.len() < threads.concat().len() {
        doorbell.0.wait();
        mailbox.collect(&mut collected);
    }
    collected
}

#[test]
fn mail_posted_as_the_loop_goes_to_sleep_is_collected_in_order() {
    loom::model(|| assert_eq!(collect_from(&[&[1, 2, 3]]), [1, 2, 3]));
}

#[test]
fn mail_from_two_threads_at_once_is_collected() {
    loom::model(|| assert!(matches!(collect_from(&[&[1], &[2]])[..], [1, 2] | [2, 1])));
}

#[test]
fn mail_is_collected_by_a_loop_that_is_woken_only_when_parked() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::default());
        let parker = Parker::new(doorbell.clone().into());
        let mailbox = Rc::new(Mailbox::new(parker.clone().into()));
        let address = mailbox.clone();
        thread::spawn(move || [1, 2].into_iter().for_each(|one| address.post(one).unwrap()));
        let mut collected = Vec::new();
        // The steps of `Proactor::wait`.
        while collected.len() < 2 {
            if parker.park() {
                doorbell.0.wait();
                mailbox.collect(&mut collected);
                if !parker.unpark() {
                    continue;
                }
            } else {
                parker.unpark();
            }
            mailbox.collect(&mut collected);
        }
    });
}

#[test]
fn mail_posted_as_the_loop_ends_is_returned_or_dropped() {
    loom::model(|| {
        let ((mailbox, _), message) = (mailbox(), Rc::new(()));
        let (address, copy) = (mailbox.clone(), message.clone());
        let sender = thread::spawn(move || drop(address.post(copy)));
        mailbox.close();
        sender.join().unwrap();
        assert_eq!(Rc::strong_count(&message), 1);
    });
}

/// A `Buf`, and a cell that stands for its bytes, since loom watches only its own cells.
#[derive(Clone)]
struct Watched(Buf, Rc<UnsafeCell<()>>);

impl Watched {
    fn new() -> Watched {
        Watched(Buf::copy_from_slice(b"bytes"), Rc::new(UnsafeCell::new(())))
    }

    /// Reads it and drops it, then takes a block from this thread's pool and writes to that.
    fn read_and_recycle(self) {
        let Watched(buf, bytes) = self;
        bytes.with(|_| assert_eq!(buf, b"bytes"));
        let address = buf.as_ptr();
        drop(buf);
        if BufMut::with_capacity(5).as_ptr() == address {
            bytes.with_mut(|_| ());
        }
    }
}

#[test]
fn block_is_used_again_only_after_its_last_reader() {
    loom::model(|| {
        let shared = Watched::new();
        let copies = [shared.clone(), shared.clone()];
        let readers = copies.map(|copy| thread::spawn(|| copy.read_and_recycle()));
        shared.read_and_recycle();
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn buf_becomes_writable_only_after_its_last_reader() {
    loom::model(|| {
        let shared = Watched::new();
        let copy = shared.clone();
        let writer = thread::spawn(move || {
            if copy.0.try_into_mut().is_ok() {
                copy.1.with_mut(|_| ());
            }
        });
        shared.read_and_recycle();
        writer.join().unwrap();
    });
}
