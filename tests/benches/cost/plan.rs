//! What is measured: the command line.

use std::{env, fmt, io, num::NonZeroUsize, path::PathBuf};

use clap::{Parser, ValueEnum};

/// Runs one operator, written in several ways, through the same phases. Each gets a fresh control plane.
#[derive(Parser)]
pub struct Plan {
    /// How many objects the operator reconciles.
    #[arg(long, default_value = "2000")]
    pub objects: NonZeroUsize,
    /// How often each side runs.
    #[arg(long, default_value = "3")]
    pub rounds: NonZeroUsize,
    /// The workloads, with commas between them.
    #[arg(long, value_delimiter = ',', default_value = "real,trivial")]
    pub workloads: Vec<Workload>,
    /// Only these sides.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Side>,
    /// Only these phases, and `create`, which the others need.
    #[arg(long, value_delimiter = ',')]
    phases: Vec<Phase>,
    /// Takes the operators from another build of this benchmark, as of an earlier commit.
    #[arg(long)]
    program: Option<PathBuf>,
    /// `cargo bench` passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Three children, a shared ConfigMap and events.
    Real,
    /// A finalizer and one condition.
    Trivial,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Side {
    /// On this library.
    Library,
    /// On kube's `Controller`, and tuned.
    Peer,
    /// The peer, with its children cached so that it can leave out applies. Only in the real workload.
    CachingPeer,
    /// The fewest requests and the watches, with no operator around them.
    Bare,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Phase {
    /// Until all objects are Ready.
    Create,
    /// One change of each spec.
    Edit,
    /// Three changes of the status of each Deployment. Only in the real workload.
    Rollout,
    /// One change of each shared ConfigMap. Only in the real workload.
    Config,
    /// A pass on each object, with nothing changed. Only in the real workload.
    Resync,
    /// A new process, until it has seen each object.
    Restart,
    /// How long a change waits behind the passes of a restart. Only in the trivial workload.
    Overtake,
    /// Until all objects are gone.
    Delete,
}

impl Plan {
    pub fn sides_of(&self, workload: Workload) -> Vec<Side> {
        let exists = |side: &Side| workload == Workload::Real || *side != Side::CachingPeer;
        let is_wanted = |side: &Side| self.only.is_empty() || self.only.contains(side);
        Side::value_variants().iter().copied().filter(exists).filter(is_wanted).collect()
    }

    pub fn program(&self) -> io::Result<PathBuf> {
        self.program.clone().map_or_else(env::current_exe, Ok)
    }

    pub fn has(&self, phase: Phase) -> bool {
        self.phases.is_empty() || self.phases.contains(&phase)
    }
}

macro_rules! display_as_on_the_command_line {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )*};
}

display_as_on_the_command_line!(Workload, Side, Phase);
