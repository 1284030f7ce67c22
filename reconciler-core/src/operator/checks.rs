//! Finds what a cluster lacks for an operator, before a pass runs into it.

use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use tracing::{error, warn};

use super::{
    blueprint::Blueprint,
    discovery::{DEADLINE, Served, served},
    permissions::{Permissions, Target},
};
use crate::{
    api::{Kind, within},
    controller::Needs,
    outcome::describe,
    source::is_absent,
};

const REVIEWS_AT_ONCE: usize = 4;

/// Something that the cluster lacks for an operator. Displays as one line that ends with the mend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    kind: ProblemKind,
    line: String,
}

/// What sort of [`Problem`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// A declared kind is not served: its CRD is missing, or lacks that version.
    NotInstalled,
    /// A reconciled kind has no status subresource, so no status can be stored.
    NoStatusSubresource,
    /// The operator's user may not do something that the operator needs.
    MissingPermission,
}

impl Problem {
    /// What sort of problem it is.
    pub fn kind(&self) -> ProblemKind {
        self.kind
    }

    fn not_installed(kind: &Kind) -> Self {
        let version = &kind.resource.version;
        Self {
            kind: ProblemKind::NotInstalled,
            line: format!("{kind} is not served in version {version}: install its CRD with that version"),
        }
    }

    fn no_status_subresource(kind: &Kind) -> Self {
        Self {
            kind: ProblemKind::NoStatusSubresource,
            line: format!(
                "{kind} has no status subresource: add `subresources: {{status: {{}}}}` to version {} of its \
                 CRD, or `skip_status` to #[reconciler(..)]",
                kind.resource.version
            ),
        }
    }

    fn missing_permission(target: &Target, verbs: &[&str]) -> Self {
        let role = if target.namespace.is_some() { "Role" } else { "ClusterRole" };
        Self {
            kind: ProblemKind::MissingPermission,
            line: format!(
                "not allowed to {} {target}: add that to the operator's {role}, or apply its generated manifests",
                verbs.join(", ")
            ),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

pub(super) async fn problems(client: &Client, blueprint: &Blueprint) -> kube::Result<Vec<Problem>> {
    Ok([kinds(client, &blueprint.controllers).await?, permissions(client, &blueprint.permissions()).await?]
        .concat())
}

/// None of the problems ends the run: what does work, such as deletion, must go on.
pub(super) async fn log_problems(client: &Client, blueprint: &Blueprint) {
    let log = |about, found: kube::Result<Vec<Problem>>| match found {
        Ok(problems) => problems.iter().for_each(|problem| error!("{problem}")),
        Err(error) => warn!(cause = describe(&error), "cannot check {about}"),
    };
    log("which kinds are served", kinds(client, &blueprint.controllers).await);
    log("the permissions", permissions(client, &blueprint.permissions()).await);
}

async fn kinds(client: &Client, controllers: &[Needs]) -> kube::Result<Vec<Problem>> {
    let mut kinds: Vec<(&Kind, bool)> = Vec::new();
    for needs in controllers {
        let mut others = Vec::new();
        for access in needs.owned.iter().chain(&needs.read) {
            if !access.is_optional || !is_absent(client, &access.kind).await? {
                others.push((&access.kind, false));
            }
        }
        for (kind, needs_status) in others.into_iter().chain([(&needs.primary.kind, needs.writes_status)]) {
            match kinds.iter_mut().find(|(known, _)| known.resource == kind.resource) {
                Some((_, known_to_need_status)) => *known_to_need_status |= needs_status,
                None => kinds.push((kind, needs_status)),
            }
        }
    }
    let mut problems = Vec::new();
    for (kind, needs_status) in kinds {
        match served(client, &kind.resource.api_version, &kind.resource.plural).await? {
            Served::No => problems.push(Problem::not_installed(kind)),
            Served::WithoutStatus if needs_status => problems.push(Problem::no_status_subresource(kind)),
            Served::WithoutStatus | Served::WithStatus => {}
        }
    }
    Ok(problems)
}

async fn permissions(client: &Client, permissions: &Permissions) -> kube::Result<Vec<Problem>> {
    let reviews: Vec<_> = permissions.iter().map(|(target, verbs)| review(client, target, verbs)).collect();
    let problems: Vec<_> = stream::iter(reviews).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(problems.into_iter().flatten().collect())
}

async fn review(client: &Client, target: &Target, verbs: Vec<&str>) -> kube::Result<Option<Problem>> {
    let mut refused = Vec::new();
    for verb in verbs {
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            namespace: target.namespace.clone(),
            group: Some(target.group.clone()),
            resource: Some(target.resource.clone()),
            subresource: target.subresource.map(Into::into),
            name: target.name.clone(),
            ..ResourceAttributes::default()
        };
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let question = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer =
            within(DEADLINE, Api::all(client.clone()).create(&PostParams::default(), &question)).await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            refused.push(verb);
        }
    }
    Ok((!refused.is_empty()).then(|| Problem::missing_permission(target, &refused)))
}
