//! How often things go wrong.

/// How often each kind of fault strikes, as a probability from 0 to 1.
///
/// These are the faults that a program can notice. Whatever is set here, the seed also varies task
/// order, completion order, latency, short transfers and cancels that lose their race.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faults {
    pub(super) stalls: f64,
    pub(super) resets: f64,
    pub(super) partitions: f64,
    pub(super) datagram_errors: f64,
    pub(super) io_errors: f64,
    pub(super) full_disk: f64,
    pub(super) one_way_partitions: f64,
    pub(super) slow_links: f64,
    pub(super) pauses: f64,
    pub(super) clock_jumps: f64,
    pub(super) clock_drifts: f64,
    pub(super) corrupted_blocks: f64,
    pub(super) misdirected_writes: f64,
}

impl Faults {
    /// Nothing fails.
    pub const NONE: Faults = Faults {
        stalls: 0.0,
        resets: 0.0,
        partitions: 0.0,
        datagram_errors: 0.0,
        io_errors: 0.0,
        full_disk: 0.0,
        one_way_partitions: 0.0,
        slow_links: 0.0,
        pauses: 0.0,
        clock_jumps: 0.0,
        clock_drifts: 0.0,
        corrupted_blocks: 0.0,
        misdirected_writes: 0.0,
    };

    /// The six kinds from [`stalls`](Self::stalls) to [`full_disk`](Self::full_disk), which retries
    /// get past. They are seldom enough that a program gets its work done.
    pub const COMMON: Faults = Faults {
        stalls: 0.02,
        resets: 0.01,
        partitions: 0.01,
        datagram_errors: 0.1,
        io_errors: 0.01,
        full_disk: 0.005,
        ..Faults::NONE
    };

    /// Every kind. Only a program that checks what it reads survives the last two, in which a disk
    /// lies.
    pub const ALL: Faults = Faults {
        one_way_partitions: 0.005,
        slow_links: 0.01,
        pauses: 0.001,
        clock_jumps: 0.002,
        clock_drifts: 0.002,
        corrupted_blocks: 0.0005,
        misdirected_writes: 0.0005,
        ..Faults::COMMON
    };

    /// That a packet, a file operation or a blocking call takes up to half a second longer.
    pub const fn stalls(self, chance: f64) -> Faults {
        Faults { stalls: checked(chance), ..self }
    }

    /// That a TCP packet resets its connection, at both ends.
    pub const fn resets(self, chance: f64) -> Faults {
        Faults { resets: checked(chance), ..self }
    }

    /// That a packet finds its two hosts cut off from each other, for up to five seconds.
    pub const fn partitions(self, chance: f64) -> Faults {
        Faults { partitions: checked(chance), ..self }
    }

    /// That a UDP datagram is lost, doubled or overtaken.
    pub const fn datagram_errors(self, chance: f64) -> Faults {
        Faults { datagram_errors: checked(chance), ..self }
    }

    /// That an operation on the disk fails. A failed write may have changed part of its range, and
    /// what a failed sync did not save is not saved by the next one either.
    pub const fn io_errors(self, chance: f64) -> Faults {
        Faults { io_errors: checked(chance), ..self }
    }

    /// That a write which needs room finds the disk full, as it then stays for up to five seconds.
    pub const fn full_disk(self, chance: f64) -> Faults {
        Faults { full_disk: checked(chance), ..self }
    }

    /// That a packet finds its direction cut off for up to five seconds, while the way back works.
    pub const fn one_way_partitions(self, chance: f64) -> Faults {
        Faults { one_way_partitions: checked(chance), ..self }
    }

    /// That a packet's direction is slow for up to five seconds: up to 200 ms of latency, and from
    /// 8 KiB to 1 MiB a second.
    pub const fn slow_links(self, chance: f64) -> Faults {
        Faults { slow_links: checked(chance), ..self }
    }

    /// That a host other than `main` stands still after a turn of its loop, for up to five seconds.
    pub const fn pauses(self, chance: f64) -> Faults {
        Faults { pauses: checked(chance), ..self }
    }

    /// That the calendar of a host other than `main` jumps at a turn of its loop, by up to a minute
    /// either way.
    pub const fn clock_jumps(self, chance: f64) -> Faults {
        Faults { clock_jumps: checked(chance), ..self }
    }

    /// That the clocks of a host other than `main` take a new rate at a turn of its loop, up to 10 %
    /// fast or slow.
    pub const fn clock_drifts(self, chance: f64) -> Faults {
        Faults { clock_drifts: checked(chance), ..self }
    }

    /// That a write succeeds with one bit flipped.
    pub const fn corrupted_blocks(self, chance: f64) -> Faults {
        Faults { corrupted_blocks: checked(chance), ..self }
    }

    /// That a write succeeds with one of its 512-byte sectors put over another sector of the file.
    /// The place that it was meant for keeps its old bytes.
    pub const fn misdirected_writes(self, chance: f64) -> Faults {
        Faults { misdirected_writes: checked(chance), ..self }
    }
}

const fn checked(chance: f64) -> f64 {
    assert!(chance >= 0.0 && chance <= 1.0, "a fault's chance is from 0 to 1: 5 % is 0.05");
    chance
}
