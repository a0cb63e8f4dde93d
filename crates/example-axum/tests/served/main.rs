//! hyper on lapio's adapters, and the example as a process, on every backend that works here.

mod downloads;
mod example;
mod hyper;
#[expect(dead_code, reason = "only some of it is needed here")]
#[path = "../../../lapio/tests/ecosystem/support.rs"]
mod support;
