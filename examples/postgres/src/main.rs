//! The operator as a program. `--help` lists what it can do.

use std::{process::ExitCode, time::Duration};

use reconciler_core::{Cli, Election};
use reconciler_examples_postgres::operator;

#[tokio::main]
async fn main() -> ExitCode {
    let build = |client| operator(&client, None, Duration::from_secs(60)).leader_election(Election::new());
    Cli::parse(env!("CARGO_PKG_VERSION")).run(build).await
}
