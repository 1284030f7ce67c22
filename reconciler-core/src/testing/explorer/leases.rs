//! The requests of an election, which are no calls: who holds which Lease, and who cannot renew it.

use std::{io, time::Duration};

use http::Response;
use kube::client::Body;
use tower::BoxError;

use super::{
    replica::{Condition, Life},
    stage::Stage,
};
use crate::testing::{ApiRequest, Verb};

impl Stage {
    pub(super) fn is_of_election(&self, request: &ApiRequest) -> bool {
        self.setting.elects && request.plural == "leases" && request.group == "coordination.k8s.io"
    }

    /// `send` carries `request` to the server.
    pub(super) async fn elect(
        &self,
        life: Life,
        request: &ApiRequest,
        send: impl Future<Output = kube::Result<Response<Body>>>,
    ) -> Result<Response<Body>, BoxError> {
        let held_up: &[_] = if request.verb == Verb::Update { &[] } else { &[Condition::Frozen] };
        match self.wait_out(life, held_up).await {
            Condition::CutOff => return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
            Condition::Frozen => return Ok(Response::new(request.body.clone().into())),
            Condition::Running | Condition::Thawing => {}
        }
        let response = send.await?;
        if request.is_write() && response.status().is_success() {
            self.note_holder(life, request);
        }
        Ok(response)
    }

    fn note_holder(&self, life: Life, request: &ApiRequest) {
        let (state, spec) = (&mut *self.state(), &request.json()["spec"]);
        let lease = [&request.namespace, &request.name].map(|it| it.as_deref().unwrap_or_default()).join("/");
        let stated = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
        state.lease_duration = state.lease_duration.max(stated);
        let what = match spec["holderIdentity"].as_str().unwrap_or_default() {
            "" => state.holders.remove(&lease).filter(|holder| *holder == life).map(|_| "gives up"),
            _ => (state.holders.insert(lease.clone(), life) != Some(life)).then_some("takes"),
        };
        if let Some(what) = what {
            state.stir();
            state.say_of(life.replica, || format!("{what} the Lease {lease}"));
        }
    }
}
