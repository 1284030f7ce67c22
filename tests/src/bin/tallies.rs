//! An operator whose `main` is the library's, inside a parser with a flag of its own.

use std::process::ExitCode;

use clap::Parser;
use reconciler_core::{Cli, Operator, prelude::*};
use reconciler_tests::{Tally, TallyStatus};

#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The name to put into the status
    #[arg(long, default_value = "nobody")]
    by: String,
    #[command(flatten)]
    cli: Cli,
}

struct Counter(String);

impl ReconcileKind<Tally> for Counter {
    async fn reconcile_kind(&self, tally: &mut Tally, _: &Context<Tally>) -> Result<Outcome, Failure> {
        tally.status = Some(TallyStatus { counted: tally.spec.wanted, by: self.0.clone() });
        Ok(Outcome::Done)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { by, cli } = Arguments::parse();
    let flag = format!("--by={by}");
    let cli = cli.edit_manifests(move |manifests| manifests.args([&flag]));
    cli.run(|client| {
        Operator::new(client.clone(), "tallies").controller(Tally::controller(client, Counter(by)))
    })
    .await
}
