//! What one trivial operator costs on this library, beside the same one written by hand on kube.
//!
//! `cargo bench --bench cost -- [--objects N] [--rounds N] [--only library,by-hand,bare]`. It needs Linux, for
//! `/proc`. The method and the current figures are in docs/performance.md.

mod bare;
mod by_hand;
mod item;
mod library;
mod phases;
mod process;
mod report;
mod server;

use anyhow::{Context, Result, bail};

use crate::process::Contender;

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(finished) = process::serve_if_asked().await {
        return finished;
    }
    let (mut objects, mut rounds, mut contenders) = (10_000, 3, Contender::ALL.to_vec());
    let mut arguments = std::env::args().skip(1);
    let mut is_bench = false;
    while let Some(flag) = arguments.next() {
        let mut value = || arguments.next().with_context(|| format!("{flag} needs a value"));
        match flag.as_str() {
            "--bench" => is_bench = true,
            "--objects" => objects = value()?.parse().context("--objects takes a number")?,
            "--rounds" => rounds = value()?.parse().context("--rounds takes a number")?,
            "--only" => contenders = value()?.split(',').map(str::parse).collect::<Result<_>>()?,
            _ if !std::env::args().any(|flag| flag == "--bench") => {}
            _ => bail!(
                "unknown argument {flag:?}; there are --objects N, --rounds N and --only library,by-hand,bare"
            ),
        }
    }
    // `cargo test --all-targets` runs this too, without the flag.
    if !is_bench {
        return Ok(());
    }
    anyhow::ensure!(objects > 0 && rounds > 0, "--objects and --rounds must be at least 1");

    let mut runs = Vec::new();
    for round in 1..=rounds {
        for &contender in &contenders {
            eprintln!("round {round} of {rounds}: {contender}, {objects} objects");
            runs.push((contender, phases::run(contender, objects).await?));
        }
        // So that none always has the machine when it is fresh.
        contenders.rotate_left(1);
    }
    report::print(objects, &runs);
    Ok(())
}
