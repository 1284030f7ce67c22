//! What a release brings to the cluster before it starts: its CRDs and its webhooks.

use kube::ResourceExt;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::{Value, json};

use super::{Explorer, replica::Release, stage::Stage};
use crate::{
    operator::{Hosted, Operator},
    testing::Cluster,
};

/// The annotation of a CRD that lists the fields whose stored values may go.
const DISCARD: &str = "genreconciler/discard-fields";

impl<W> Explorer<W> {
    /// Prepares the cluster for `operator`, unless an earlier process of its release has. An operator with neither
    /// webhooks nor a next release gets only the CRDs that the explorer was given.
    pub(super) fn install(
        &self,
        stage: &Stage,
        operator: &mut Operator,
        release: Release,
    ) -> Result<(), String> {
        let first_has_webhooks = || operator.host().is_ok_and(|hosted| has_webhooks(&hosted));
        if self.next_release.is_none() && !*self.has_webhooks.get_or_init(first_has_webhooks) {
            return Ok(());
        }
        // The operator reports an invalid setting when it starts.
        let Ok(mut hosted) = operator.host() else { return Ok(()) };
        let state = &mut *stage.state();
        // A replica that a rollout has yet to reach may crash and start again.
        if release != state.release || state.installed == Some(release) {
            return Ok(());
        }
        match (state.installed.replace(release), release) {
            (None, Release::First) => {
                hosted.crds.retain(|crd| self.crds.iter().all(|given| given.name_any() != crd.name_any()));
            }
            (Some(_), Release::First) => hosted.crds.clear(),
            // It compares the schemas itself.
            (_, Release::Next) if hosted.installs_crds => {}
            (_, Release::Next) => {
                hosted.crds.iter().try_for_each(|crd| check_room(&stage.cluster, &json!(crd)))?;
            }
        }
        state.webhooks_answer = has_webhooks(&hosted);
        stage.cluster.host(hosted)
    }
}

fn has_webhooks(hosted: &Hosted) -> bool {
    !hosted.hooks.is_empty() || !hosted.versions.is_empty()
}

/// `crd` has room for all that is stored, apart from what it gives up in so many words.
fn check_room(cluster: &Cluster, crd: &Value) -> Result<(), String> {
    let discarded = crd["metadata"]["annotations"][DISCARD].as_str().unwrap_or_default();
    let entries = || discarded.split(',').flat_map(str::split_whitespace);
    let mut dropped = cluster.dropped_by(crd).into_iter();
    match dropped.find(|(field, _)| !entries().any(|entry| names(entry, field))) {
        Some((field, object)) => Err(format!(
            "the upgrade loses {field} of the {} {object}, for which the next release's CRD has no room: keep the \
             field, or list it in the CRD's annotation {DISCARD}",
            crd["spec"]["names"]["kind"].as_str().unwrap_or_default(),
        )),
        None => Ok(()),
    }
}

/// Whether an entry of the annotation, such as `spec.users[*].role`, names `field` or something that holds it.
fn names(entry: &str, field: &str) -> bool {
    let literal = |part| regex::escape(&percent_decode_str(part).decode_utf8_lossy());
    let pattern = Vec::from_iter(entry.split('*').map(literal)).join("[^.]*");
    Regex::new(&format!(r"^{pattern}($|[.\[])")).is_ok_and(|pattern| pattern.is_match(field))
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn an_entry_names_a_field_with_all_that_is_in_it() {
        for (entry, field, is_named) in [
            ("status.id", "status.id", true),
            ("status.id", "status.idle", false),
            ("spec.users", "spec.users[2].role", true),
            ("spec.users[*].role", "spec.users[2].role", true),
            ("spec.users[*].role", "spec.users[2].name", false),
            ("spec.sizes.*", "spec.sizes.large", true),
            ("spec.a%2Eb", "spec.a.b", true),
        ] {
            assert_eq!(names(entry, field), is_named, "{entry} {field}");
        }
    }
}
