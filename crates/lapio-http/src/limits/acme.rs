//! The fixed limits of automatic HTTPS.

use std::time::Duration;

use super::MIB;

/// The wait after each failure in a row, and the last from then on. Let's Encrypt allows a name five
/// failed checks an hour.
pub const RETRY_WAITS: [Duration; 7] = [
    Duration::from_secs(1),
    Duration::from_mins(1),
    Duration::from_mins(10),
    Duration::from_mins(30),
    Duration::from_hours(1),
    Duration::from_hours(3),
    Duration::from_hours(6),
];
/// The least that a wait is cut to as a certificate of a day or more nears its end.
pub const HURRIED_RETRY: Duration = Duration::from_mins(15);
/// The least time between two certificates for a name, unless a tenth of their life is less.
pub const BETWEEN_CERTIFICATES: Duration = Duration::from_hours(6);
/// How often the authority is asked when to renew, unless it says; and the most often, if it does.
pub const RENEWAL_INFO: Duration = Duration::from_hours(6);
pub const SHORTEST_RENEWAL_INFO: Duration = Duration::from_mins(1);
/// How long an order that was cut short is gone on with, before a new one is placed.
pub const UNFINISHED_ORDER: Duration = Duration::from_hours(24);
/// The longest wait that an authority can ask for.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(24);
/// One order, with its wait for another process's.
pub const ORDER: Duration = Duration::from_mins(3);
/// One request to the authority, with its response.
pub const REQUEST: Duration = Duration::from_secs(30);
pub const RESPONSE_BYTES: u64 = MIB as u64;
/// The longest pause between two looks at an order.
pub const LONGEST_POLL: Duration = Duration::from_secs(15);
/// How often in a row a look at an order that has failed is repeated.
pub const POLL_RETRIES: u32 = 4;
/// How often the calendar is looked at, since it may jump, and timers stop while a machine sleeps.
pub const CLOCK_CHECK: Duration = Duration::from_mins(10);
