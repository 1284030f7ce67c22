//! An operator's webhooks, with no port and no certificate.

use kube::ResourceExt;
use serde_json::json;

use super::{Cluster, kinds::kind::CRDS, storage::stored::Key};
use crate::operator::{Hosted, Operator};

impl Cluster {
    /// Applies the CRDs of `operator`, and from now on runs its validation, defaults and conversion on each request, as
    /// a real cluster calls its webhooks. That needs neither the feature `webhooks` nor a running operator.
    ///
    /// It replaces what an operator of the same name has registered, as a new release does. The operator that it returns
    /// opens no port for webhooks. One that installs its CRDs is left to update them itself.
    ///
    /// ```no_run
    /// # fn operator(_: kube::Client) -> reconciler_core::Operator { unreachable!() }
    /// let cluster = reconciler_core::testing::Cluster::new();
    /// let operator = cluster.register_operator(operator(cluster.client()));
    /// tokio::spawn(operator.run_until(std::future::pending::<()>()));
    /// ```
    ///
    /// # Panics
    /// If a setting of the operator is invalid, or a CRD is refused.
    #[track_caller]
    pub fn register_operator(&self, mut operator: Operator) -> Operator {
        let hosted = match operator.host() {
            Ok(hosted) => hosted,
            Err(error) => panic!("cannot register this operator: {error}"),
        };
        if let Err(problem) = self.host(hosted) {
            panic!("{problem}");
        }
        operator
    }

    pub(in crate::testing) fn host(&self, hosted: Hosted) -> Result<(), String> {
        let mut server = self.server.lock();
        for crd in &hosted.crds {
            let exists = server.store.get(&Key::new(CRDS, "", &crd.name_any())).is_some();
            if !(exists && hosted.installs_crds) {
                let applied = server.install_one(&json!(crd));
                applied.map_err(|refusal| format!("cannot apply the CRD {}: {refusal}", crd.name_any()))?;
            }
        }
        server.catalog.webhooks.register(hosted);
        Ok(())
    }

    /// With `false`, no webhook of a [registered operator](Self::register_operator) can be reached, and whatever needs
    /// one fails with a 500.
    pub fn set_webhooks_up(&self, are_up: bool) {
        self.server.lock().catalog.webhooks.set_up(are_up);
    }
}
