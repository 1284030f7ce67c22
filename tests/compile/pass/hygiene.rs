//! The output needs no imports, survives shadowed names and a renamed dependency, and draws no warning.
#![forbid(dead_code, missing_docs, unreachable_pub, unused_qualifications, unused_results)]
#![deny(warnings, missing_debug_implementations, rust_2018_idioms, trivial_casts)]
#![allow(unused_extern_crates)]

// As if Cargo.toml had renamed it: the usual path leads elsewhere.
extern crate reconciler_core as operators;
extern crate std as reconciler_core;

/// Without the standard prelude, and with its names taken.
#[no_implicit_prelude]
pub mod shadowed {
    macro_rules! shadow {
        ($($name:ident)*) => {$(
            /// The user's own.
            #[derive(::std::fmt::Debug)]
            pub struct $name;
        )*};
    }
    shadow!(Result Option Context Some None Ok Err Default Vec Clone AsRef Display Condition GenReconciler);

    /// A resource.
    #[derive(::operators::GenReconciler, ::std::clone::Clone, ::std::fmt::Debug, ::std::default::Default)]
    #[reconciler(crate = "::operators", conditions(Some, Ok), class = "example.com/class")]
    pub struct Thing {
        pub(crate) metadata: ::kube::core::ObjectMeta,
        pub(crate) status: ::std::option::Option<super::Status>,
    }

    /// A marker.
    #[derive(::operators::GenReconciler, ::std::fmt::Debug)]
    #[reconciler(crate = "::operators", resource = Thing, no_finalizer)]
    pub struct Marker;
}

mod private {
    use operators::GenReconciler;

    #[derive(GenReconciler)]
    #[reconciler(crate = "operators", resource = super::Thing, no_finalizer)]
    pub(crate) struct Marker;
}

use k8s_openapi::{Metadata, NamespaceResourceScope, Resource};
use kube::core::ObjectMeta;
use operators::{GenReconciler, HasConditions};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use shadowed::{Thing, ThingCondition};

#[derive(Clone, Debug, Default)]
struct Status {
    conditions: Vec<operators::Condition>,
    observed_generation: i64,
}

// By hand, since the derives of kube and serde do not work beside those names.
impl Resource for Thing {
    const API_VERSION: &str = "example.com/v1";
    const GROUP: &str = "example.com";
    const KIND: &str = "Thing";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "things";
    type Scope = NamespaceResourceScope;
}

impl Metadata for Thing {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Serialize for Thing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.metadata.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Thing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { metadata: ObjectMeta::deserialize(deserializer)?, status: None })
    }
}

fn main() {
    let mut thing = Thing::default();
    thing.conditions_mut().mark_true(ThingCondition::Some);
    thing.conditions_mut().mark_true(ThingCondition::Ok);
    assert!(thing.conditions().is_ready());
    assert!(private::Marker::definition().conditions.is_none());
}
