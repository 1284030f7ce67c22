//! The versions of one kind as values, and whether they can work together.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{moves::Move, schema};
use crate::api::{Kind, Object};

#[derive(Clone)]
pub(crate) struct VersionSet {
    /// Every conversion goes through it.
    pub(crate) stored: Version,
    pub(crate) others: Vec<Other>,
    pub(crate) migrates: bool,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) kind: Kind,
    /// With this version alone.
    pub(crate) crd: CustomResourceDefinition,
    /// `Null` if it has none.
    pub(crate) schema: Value,
    /// Where and why a whole object does not fit the Rust type.
    pub(crate) misfit: fn(&Value) -> Option<(String, String)>,
}

pub(super) type Function = Arc<dyn Fn(&mut Value) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Other {
    pub(crate) version: Version,
    pub(super) moves: Vec<Move>,
    /// To the stored version, and from it.
    pub(super) functions: Vec<[Function; 2]>,
    pub(crate) is_dropped: bool,
}

impl Version {
    pub(super) fn of<K: Object + CustomResourceExt>() -> Self {
        let (kind, mut crd) = (Kind::of::<K>(), K::crd());
        crd.spec.versions.retain(|version| version.name == kind.resource.version);
        let schema =
            json!(crd.spec.versions.first().and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref()));
        let misfit = |object: &Value| {
            let error = serde_path_to_error::deserialize::<_, K>(object).err()?;
            Some((error.path().to_string(), error.into_inner().to_string()))
        };
        Self { kind, crd, schema, misfit }
    }

    /// Such as `v1`.
    pub(crate) fn name(&self) -> &str {
        &self.kind.resource.version
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.kind.resource.api_version
    }
}

impl VersionSet {
    pub(crate) fn kind(&self) -> &Kind {
        &self.stored.kind
    }

    pub(crate) fn other(&self, name: &str) -> Option<&Other> {
        self.others.iter().find(|other| other.version.name() == name)
    }

    pub(crate) fn drops(&self, name: &str) -> bool {
        self.other(name).is_some_and(|other| other.is_dropped)
    }

    /// Whether rewriting `apiVersion`, which the server can do alone, would lose or misplace anything.
    pub(crate) fn needs_webhook(&self) -> bool {
        let lacks = |a: &Version, b: &Version| schema::first_unheld(&a.schema, &b.schema).is_some();
        self.others.iter().any(|Other { version, moves, functions, .. }| {
            !moves.is_empty()
                || !functions.is_empty()
                || lacks(version, &self.stored)
                || lacks(&self.stored, version)
        })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let (kind, mut names) = (self.kind(), BTreeSet::from([self.stored.name()]));
        for other in &self.others {
            let (theirs, name) = (&other.version.kind, other.version.name());
            if !theirs.is_same_as(kind)
                || theirs.name() != kind.name()
                || theirs.namespaced != kind.namespaced
            {
                return Err(format!(
                    "{} of {} is no version of {kind}: give both the same group, kind, plural and scope",
                    theirs.name(),
                    other.version.api_version()
                ));
            }
            if !names.insert(name) {
                return Err(format!("the version {name} of {kind} is declared twice"));
            }
            self.check_moves(other)
                .map_err(|problem| format!("in the version {name} of {kind}, {problem}"))?;
        }
        Ok(())
    }

    fn check_moves(&self, other: &Other) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for moved in &other.moves {
            moved.check()?;
            let [here, stored] =
                [(&moved.here, &other.version), (&moved.stored, &self.stored)].map(|(path, version)| {
                    if !seen.insert((version.name(), path.to_string())) {
                        return Err(format!("`{path}` is moved twice"));
                    }
                    let found = schema::at(&version.schema, &path.0);
                    found
                        .map(|it| it["type"].as_str())
                        .ok_or_else(|| format!("`moved` names `{path}`, which {} lacks", version.name()))
                });
            if let (Some(here), Some(stored)) = (here?, stored?)
                && here != stored
                && other.functions.is_empty()
            {
                return Err(format!(
                    "`{}` changes its type from {here} to {stored}: add `converted`",
                    moved.here
                ));
            }
        }
        Ok(())
    }
}
