//! Times lapio against tokio, each on one thread, and against the floor. Linux only.
//!
//! The sides of a work take short turns. A cost is the median of a side's turns, in nanoseconds of
//! CPU for each unit, or of the clock if the name ends in `-wall`. The ratio is the median of
//! tokio / lapio within each round, with its quartiles, so one under 1 is a loss. Files go to
//! `TMPDIR`. A wrong result exits with 2.

mod link;
mod meter;
mod works;

use std::time::{Duration, Instant};
use std::{env, io, panic, process};
use works::Work;

const USAGE: &str = "\
usage: breadth [WORK...] [--seconds S] [--need RATIO | --only SIDE [--on-demand]]
  WORK          a name, or the start of several
  --seconds S   the time for each work (5)
  --need RATIO  exits with 1 if a ratio is lower
  --only SIDE   runs one side, for a profiler
  --on-demand   takes one turn for each line of input, and prints its cost, for bench/run";

const FEWEST_ROUNDS: usize = 5;

struct Options {
    works: Vec<Work>,
    time_for_a_work: Duration,
    need: Option<f64>,
    is_on_demand: bool,
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

fn take_turn(work: &Work, side: usize) -> io::Result<f64> {
    let cost = work.sides[side].1()?;
    lapio::drain(); // or its streams would finish closing in the next turn
    Ok(if work.name.ends_with("-wall") { cost.wall } else { cost.cpu })
}

fn take_turns_on_demand(work: &Work) -> io::Result<()> {
    for line in io::stdin().lines() {
        println!(r#"{{"ns": {}}}"#, line.and_then(|_| take_turn(work, 0))?);
    }
    Ok(())
}

/// Gives each side's cost in each round. Round 0 only warms up.
fn measure(work: &Work, time: Duration) -> io::Result<Vec<Vec<f64>>> {
    let (mut costs, start) = (vec![Vec::new(); work.sides.len()], Instant::now());
    for round in (0..).take_while(|&round| round <= FEWEST_ROUNDS || start.elapsed() < time) {
        for side in (0..costs.len()).map(|turn| (round + turn) % work.sides.len()) {
            costs[side].extend(Some(take_turn(work, side)?).filter(|_| round > 0));
        }
    }
    Ok(costs)
}

/// Prints the work's line, and gives its ratio if it has two sides.
fn report(work: &Work, costs: &[Vec<f64>]) -> Option<f64> {
    let ratios = costs.get(1).map(|tokio| {
        quartiles(costs[0].iter().zip(tokio).map(|(lapio, tokio)| tokio / lapio).collect())
    });
    let mut line = format!("{:<18} ", work.name);
    if let Some([low, ratio, high]) = ratios {
        line += &format!("{ratio:.2} ({low:.2} to {high:.2})");
    }
    line += &format!("  ns/{:<9}", work.unit);
    for ((name, _), costs) in work.sides.iter().zip(costs) {
        line += &format!("  {name} {:<8.0}", quartiles(costs.clone())[1]);
    }
    println!("{}", line.trim_end());
    ratios.map(|[_, ratio, _]| ratio)
}

fn parse(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let (all, mut only) = (works::all(), None);
    let mut options = Options {
        works: Vec::new(),
        time_for_a_work: Duration::from_secs(5),
        need: None,
        is_on_demand: false,
    };
    while let Some(arg) = args.next() {
        let mut number = || args.next()?.parse().ok().filter(|number: &f64| number.is_finite());
        let named = all.iter().filter(|work| work.name.starts_with(&arg)).cloned();
        match arg.as_str() {
            "--need" => options.need = Some(number()?),
            "--seconds" => options.time_for_a_work = Duration::try_from_secs_f64(number()?).ok()?,
            "--on-demand" => options.is_on_demand = true,
            "--only" => only = Some(args.next()?),
            _ if named.clone().next()?.name == arg => options.works.extend(named.take(1)),
            _ => options.works.extend(named),
        }
    }
    if options.works.is_empty() {
        options.works = all;
    }
    for work in &mut options.works {
        work.sides.retain(|(name, _)| only.as_ref().is_none_or(|only| only == name));
    }
    options.works.retain(|work| !work.sides.is_empty());
    (!options.works.is_empty() && (options.need.is_none() || only.is_none())).then_some(options)
}

fn main() {
    let Some(options) = parse(env::args().skip(1)) else {
        let names: Vec<_> = works::all().iter().map(|work| work.name).collect();
        eprintln!("{USAGE}\nworks: {}", names.join(" "));
        process::exit(2)
    };
    // One thread would wait for ever for another that has failed.
    panic::set_hook(Box::new(|failure| {
        eprintln!("breadth: {failure}");
        process::exit(2)
    }));
    let _tokio = meter::TOKIO.enter();
    if options.is_on_demand {
        return take_turns_on_demand(&options.works[0]).expect("the work fails");
    }
    let run = |work: &Work| match measure(work, options.time_for_a_work) {
        Ok(costs) => report(work, &costs),
        Err(error) => panic!("{}: {error}", work.name),
    };
    let ratios: Vec<f64> = options.works.iter().filter_map(run).collect();
    if ratios.len() > 1 {
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
        println!("{:<18} {:.2}", "geometric mean", mean.exp());
    }
    process::exit(options.need.is_some_and(|need| ratios.iter().any(|&ratio| ratio < need)).into())
}
