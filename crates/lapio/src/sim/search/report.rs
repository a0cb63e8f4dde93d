//! The report on a failed seed: whether it replays, the faults that it needs, and its trace.

use super::shrink::{Shrinker, faults_of};
use super::{Attempt, Record, Runner, panics};
use crate::sim::failure::Failure;
use lapio_driver::proactor::sim::{Plan, process};
use std::iter;

/// Lines of the trace that a search shows, and that are shown before two runs part.
const SHOWN: usize = 40;
const SHOWN_BEFORE_PARTING: usize = 10;

pub(super) fn explain(
    seed: u64,
    first: &Record,
    max_turns: u64,
    is_replay: bool,
    runner: Runner<'_>,
) -> String {
    // It may take a while, and the seed must not be lost if it is cut short.
    eprintln!("Running seed {seed} again, to explain its failure.");
    panics::prepare();
    let failure = Failure { seed, reason: first.failure.clone().expect("it has failed") };
    let plan = Plan { seed, ..Plan::default() };
    let second = runner(Attempt { plan, max_turns, is_repeat: true });
    let (mut parts, mut again) = (vec![failure.to_string()], "It ran again in the same way");
    if let Some(parting) = parting(first, &second) {
        if !course(first).eq(course(&second)) {
            return format!("seed {seed} failed {}\n\n{parting}", failure.reason);
        }
        parts.push(parting);
        again = "It ran again with other bytes but the same events";
    }

    let all = faults_of(&second).len();
    let mut shrinker = Shrinker::new(seed, second, max_turns, runner);
    let (is_least, best) = (shrinker.shrink(), shrinker.best);
    let needed = faults_of(&best).len();
    let verb = if is_least { "needs" } else { "was too long to shrink further than to" };
    let story = match (all, best.story.len() - needed) {
        (0, 0) => format!("{again}, and had no fault."),
        (0, _) => format!("{again}, with no fault but the scenario's own:"),
        (_, 0) => format!("{again}, and {verb} {needed} of its {all} faults:"),
        _ => format!(
            "{again}, and {verb} {needed} of its {all} faults, shown with the \
             scenario's own crashes, kills and repairs:"
        ),
    };
    parts.push(listing(&story, best.story.iter().map(|(_, line)| line.as_str())));
    let lines: Vec<&str> = best.trace.lines().collect();
    let skipped = if is_replay { 0 } else { lines.len().saturating_sub(SHOWN) };
    let part = if skipped > 0 { "The end of the trace" } else { "The trace" };
    let title = format!("{part}{}:", if needed < all { ", with only those" } else { "" });
    parts.push(listing(&title, lines[skipped..].iter().copied().chain([&*ending(&best)])));
    parts.join("\n\n")
}

/// A run's events, without the bytes that they show. Those may be a cipher's, which has randomness
/// of its own, and need not matter.
fn course(run: &Record) -> impl Iterator<Item = &str> {
    let events = run.trace.lines().filter_map(|line| line.split(" bytes \"").next());
    events.chain(run.failure.as_deref())
}

/// Describes the first event in which two runs differ, if there is one.
fn parting(first: &Record, second: &Record) -> Option<String> {
    let endings = [first, second].map(ending);
    let [one, other] = [(first, &endings[0]), (second, &endings[1])]
        .map(|(run, ending)| run.trace.lines().chain([ending.as_str()]).collect::<Vec<_>>());
    let at = iter::zip(&one, &other).position(|(one, other)| one != other)?;
    let title = format!(
        "This seed DOES NOT REPLAY: a second run was different. They part at event {}:",
        at + 1
    );
    let common = one[at.saturating_sub(SHOWN_BEFORE_PARTING)..at].iter();
    let mut lines: Vec<_> = common.map(|line| format!("  both runs:  {line}")).collect();
    lines.extend([format!("  first run:  {}", one[at]), format!("  second run: {}", other[at])]);
    let causes = match process::IS_INTERCEPTED {
        true => {
            "a thread of its own, real files or sockets, an address in memory, or something that \
             an earlier run left in a captured variable or a static. For statics, such as the one \
             behind `Uuid::now_v7`, use `Simulator::isolated`"
        }
        false => {
            "a thread of its own, real files or sockets, something that an earlier run left in a \
             captured variable or a static, or what only Linux simulates: `std`'s clocks, outside \
             randomness, a `HashMap`'s order and `select!`"
        }
    };
    let events = listing(&title, lines.iter().map(String::as_str));
    Some(format!("{events}\n\nThe program depends on more than the seed. Look for {causes}."))
}

fn ending(run: &Record) -> String {
    run.failure.as_ref().map_or("(it passed)".to_owned(), |reason| format!("(it failed {reason})"))
}

fn listing<'a>(title: &'a str, lines: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(iter::once(title).chain(lines)).join("\n")
}
