//! The releases that it takes to rename a field.

use clap::ValueEnum;
use kube::Client;
use reconciler_core::{Election, Operator, Served, Versions, prelude::*};

use super::{Volume, Volumes, v1alpha1};

/// In the order in which they are rolled out. The last two can be rolled back to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Release {
    /// Knows only `v1alpha1`.
    Original,
    /// Also serves `v1`, and stores as before.
    ServesV1,
    /// Stores and reconciles `v1`, and migrates the objects.
    StoresV1,
    /// Ends `v1alpha1`.
    DropsAlpha,
}

/// The old version, as `v1` sees it.
pub fn alpha() -> Served<v1alpha1::Volume> {
    Served::new().moved("spec.keep", "spec.retain")
}

/// The operator of one release. All but the first need `.webhooks(..)` on a real cluster.
pub fn operator(client: Client, release: Release) -> Operator {
    let operator = Operator::new(client.clone(), "volume").leader_election(Election::new());
    match release {
        Release::Original => operator.controller(v1alpha1::Volume::controller(client, Volumes)),
        Release::ServesV1 => {
            let v1 = Served::<Volume>::new().moved("spec.retain", "spec.keep");
            operator
                .controller(v1alpha1::Volume::controller(client, Volumes))
                .versions(Versions::<v1alpha1::Volume>::new().served(v1))
        }
        Release::StoresV1 => operator
            .controller(Volume::controller(client, Volumes))
            .versions(Versions::<Volume>::new().served(alpha()).migrate()),
        Release::DropsAlpha => operator
            .controller(Volume::controller(client, Volumes))
            .versions(Versions::<Volume>::new().dropped(alpha())),
    }
}
