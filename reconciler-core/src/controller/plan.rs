//! A controller of any kind, checked and put together.

use std::{sync::Arc, time::Duration};

use futures::stream::BoxStream;
use kube::Client;

use super::{Access, Needs, watch::Declaration};
use crate::{
    Error,
    api::{Endpoint, Object, ObjectKey, Recorder, names},
    cache::{Cache, Scope, WriteThrough},
    clock::{Clock, Dice},
    context::{Claim, Class, Env, Source},
    definition::{CrdRecipe, FinalizerName, StatusWrites},
    pass::{AnyPass, Behaviour, Pass},
};

/// What does not depend on the kind's Rust type.
pub(crate) struct Settings {
    pub(crate) client: Client,
    pub(crate) agent: String,
    pub(super) field_manager: Option<String>,
    pub(crate) scope: Scope,
    pub(crate) declarations: Vec<Declaration>,
    pub(super) triggers: Vec<BoxStream<'static, Trigger>>,
    pub(crate) workers: usize,
    pub(super) resync: Duration,
    pub(super) backoff: Backoff,
    pub(super) events: bool,
    pub(super) finalizer: FinalizerName,
    pub(super) finalizer_override: Option<String>,
    pub(super) lazy_finalizer: bool,
    pub(super) former_finalizers: &'static [&'static str],
    pub(super) status: StatusWrites,
    pub(super) class_annotation: Option<&'static str>,
    pub(super) class: Option<String>,
    pub(super) crd: CrdRecipe,
}

pub(super) enum Trigger {
    Key(ObjectKey),
    All,
}

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

impl Backoff {
    pub(super) fn after(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

pub(crate) struct Plan {
    pub(crate) settings: Settings,
    /// What is wrong with the settings that only `Behaviour` holds.
    behaviour_check: Result<(), String>,
    make_pass: Box<dyn FnOnce(Arc<Env>) -> Arc<dyn AnyPass> + Send>,
}

/// A controller whose passes can run.
pub(crate) struct Assembled {
    pub(crate) settings: Settings,
    pub(crate) env: Arc<Env>,
    pub(crate) pass: Arc<dyn AnyPass>,
    pub(super) dice: Dice,
}

impl Plan {
    pub(super) fn new<K: Object>(mut settings: Settings, behaviour: Behaviour<K>) -> Self {
        for Declaration { scope, inherits_namespace, .. } in &mut settings.declarations {
            if *inherits_namespace && scope.kind.namespaced {
                scope.namespace.clone_from(&settings.scope.namespace);
            }
        }
        let behaviour_check = match behaviour.timeout {
            Duration::ZERO => Err("pass_timeout must be more than zero".into()),
            _ => names::check_selector(&behaviour.labels),
        };
        Self { settings, behaviour_check, make_pass: Box::new(|env| Arc::new(Pass { env, behaviour })) }
    }

    pub(crate) fn needs(&self) -> Needs {
        let settings = &self.settings;
        let access = |scope: &Scope| Access { kind: scope.kind.clone(), namespace: scope.namespace.clone() };
        let declared =
            |owned| settings.declarations.iter().filter(move |d| d.owned == owned).map(|d| access(&d.scope));
        Needs {
            primary: access(&settings.scope),
            crd: settings.crd,
            patches_primary: settings.finalizer != FinalizerName::None
                || !settings.former_finalizers.is_empty(),
            writes_status: settings.status != StatusWrites::Never,
            records_events: settings.events,
            owned: declared(true).collect(),
            read: declared(false).collect(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.behaviour_check
            .clone()
            .and_then(|()| self.settings.check())
            .map_err(|problem| self.invalid(problem))
    }

    pub(super) fn invalid(&self, problem: String) -> Error {
        Error::InvalidSetting { owner: self.settings.agent.clone(), problem }
    }

    /// `cache_for` gives `None` only to a controller that declares no other kinds.
    pub(crate) fn assemble(
        self,
        clock: Clock,
        dice: &Dice,
        mut cache_for: impl FnMut(&Scope) -> Option<Arc<Cache>>,
    ) -> Result<Assembled, Error> {
        self.check()?;
        let settings = self.settings;
        let mut api = |scope: &Scope| {
            let (client, field_manager) = (settings.client.clone(), settings.field_manager().to_owned());
            WriteThrough {
                endpoint: Endpoint { client, kind: scope.kind.clone(), field_manager },
                cache: cache_for(scope),
            }
        };
        let primary = api(&settings.scope);
        let sources = settings.declarations.iter().filter_map(|declaration| {
            let api = api(&declaration.scope);
            Some(Source {
                owned: declaration.owned,
                adopts: declaration.adopts,
                cache: api.cache.clone()?,
                api,
            })
        });
        let recorder = || {
            Recorder::new(
                settings.client.clone(),
                settings.scope.kind.clone(),
                &settings.agent,
                clock,
                dice.clone(),
            )
        };
        let env = Arc::new(Env {
            primary,
            claim: settings.claim(),
            status: settings.status,
            clock,
            recorder: settings.events.then(recorder),
            sources: sources.collect(),
            tracker: Default::default(),
            reported: Default::default(),
        });
        Ok(Assembled { settings, pass: (self.make_pass)(env.clone()), env, dice: dice.clone() })
    }
}

impl Settings {
    fn field_manager(&self) -> &str {
        self.field_manager.as_ref().unwrap_or(&self.agent)
    }

    fn claim(&self) -> Claim {
        let finalizer = match self.finalizer {
            FinalizerName::Default => Some(format!("{}/finalizer", self.scope.kind)),
            FinalizerName::Named(name) => Some(name.to_owned()),
            FinalizerName::None => None,
        };
        let class = self.class_annotation.zip(self.class.clone());
        Claim {
            finalizer: self.finalizer_override.clone().or(finalizer),
            former: self.former_finalizers,
            lazy: self.lazy_finalizer,
            class: class.map(|(annotation, value)| Class { annotation, value }),
        }
    }

    fn check(&self) -> Result<(), String> {
        let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
        require(self.workers > 0, "workers must be at least 1")?;
        require(!self.resync.is_zero(), "resync must be more than zero")?;
        let Backoff { first, longest } = self.backoff;
        require(!first.is_zero() && first <= longest, "backoff must start above zero and end no lower")?;
        require(
            self.class.is_some() || self.class_annotation.is_none(),
            "the kind has a class annotation: say which class this is with `.class(..)`",
        )?;
        require(
            self.class.is_none() || self.class_annotation.is_some(),
            "`.class(..)` needs the annotation's key: add `class = \"..\"` to #[reconciler(..)]",
        )?;
        require(
            self.finalizer_override.is_none() || self.finalizer != FinalizerName::None,
            "`.finalizer(..)` contradicts `no_finalizer`: remove one of them",
        )?;
        let manager = self.field_manager();
        require(
            (1..=128).contains(&manager.len()) && !manager.contains(char::is_control),
            "the field manager must be 1 to 128 bytes of printable text",
        )?;
        names::check_qualified_name(&self.agent)
            .map_err(|problem| format!("the agent is invalid: {problem}"))?;
        if let Some(finalizer) = self.claim().finalizer {
            names::check_qualified_name(&finalizer).map_err(|problem| {
                format!("the finalizer is invalid: {problem}; set one with `finalizer = \"..\"`")
            })?;
            require(
                finalizer.contains('/') || !self.scope.kind.is_built_in(),
                "a finalizer on a built-in kind needs a domain, as in \"example.com/cleanup\"",
            )?;
        }
        self.scope.check()?;
        self.declarations.iter().try_for_each(|declaration| declaration.scope.check())
    }
}
