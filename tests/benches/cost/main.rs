//! What an operator costs on this library, beside the same one written by hand on kube.
//!
//! `cargo bench --bench cost -- --help` lists the flags. It needs Linux, for `/proc`. The method and the current
//! figures are in docs/performance.md.

mod plan;
mod process;
mod real;
mod report;
mod server;
mod stage;
mod tally;
mod trivial;
mod wire;
mod work;

use anyhow::Result;
use clap::Parser;

use crate::plan::{Plan, Workload};

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(finished) = process::serve_if_asked().await {
        return finished;
    }
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let plan = Plan::parse();
    for &workload in &plan.workloads {
        let (mut sides, mut runs) = (plan.sides_of(workload), Vec::new());
        if sides.is_empty() {
            eprintln!("the {workload} workload has none of these sides");
            continue;
        }
        for round in 1..=plan.rounds.get() {
            for &side in &sides {
                eprintln!("{workload}, round {round} of {}: {side}, {} objects", plan.rounds, plan.objects);
                let run = match workload {
                    Workload::Real => real::run(side, &plan).await?,
                    Workload::Trivial => trivial::run(side, &plan).await?,
                };
                runs.push((side, run));
            }
            // So that none always has the machine when it is fresh.
            sides.rotate_left(1);
        }
        report::print(workload, &plan, &runs);
    }
    Ok(())
}
