//! The example `volume` as a process that can be killed, on a free port of the loopback interface.

use std::process::ExitCode;

use clap::Parser;
use reconciler_core::{Cli, Webhooks};
use reconciler_examples::volume::releases::{Release, operator};

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    release: Release,
    #[command(flatten)]
    cli: Cli,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { release, cli } = Arguments::parse();
    cli.run(|client| match operator(client, release) {
        original if release == Release::Original => original,
        later => later.webhooks(Webhooks::new(([127, 0, 0, 1], 0))),
    })
    .await
}
