//! A CRD's structural schema, and the pruning and defaulting that follow from it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Schema {
    #[serde(rename = "type")]
    pub(super) json_type: Option<Type>,
    pub(super) properties: BTreeMap<String, Schema>,
    #[serde(deserialize_with = "schema_or_bool")]
    pub(super) additional_properties: Option<Box<Schema>>,
    pub(super) items: Option<Box<Schema>>,
    pub(super) nullable: bool,
    pub(super) default: Option<Value>,
    pub(super) required: Vec<String>,
    #[serde(rename = "enum")]
    pub(super) choices: Vec<Value>,
    pub(super) minimum: Option<f64>,
    pub(super) maximum: Option<f64>,
    pub(super) exclusive_minimum: bool,
    pub(super) exclusive_maximum: bool,
    #[serde(alias = "minLength", alias = "minItems", alias = "minProperties")]
    pub(super) min_size: Option<usize>,
    #[serde(alias = "maxLength", alias = "maxItems", alias = "maxProperties")]
    pub(super) max_size: Option<usize>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    pub(super) preserves_unknown: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    pub(super) is_resource: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub(super) int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub(super) list_type: ListType,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    pub(super) list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    pub(super) map_type: MapType,
    /// The kind has declared fields, but we were not told which.
    #[serde(skip)]
    pub(super) is_incomplete: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum ListType {
    #[default]
    Atomic,
    Set,
    Map,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum MapType {
    #[default]
    Granular,
    Atomic,
}

impl Type {
    pub(super) fn admits(self, value: &Value) -> bool {
        match self {
            Self::Object => value.is_object(),
            Self::Array => value.is_array(),
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

fn schema_or_bool<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Schema>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Either {
        Bool(bool),
        Schema(Box<Schema>),
    }
    Ok(match Either::deserialize(deserializer)? {
        Either::Bool(allowed) => allowed.then(|| Box::new(Schema { nullable: true, ..Schema::default() })),
        Either::Schema(schema) => Some(schema),
    })
}

/// What becomes of a null in a field that is not nullable and has no default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nulls {
    Prune,
    /// Validation then refuses it, as after an apply.
    Keep,
}

/// Where a walk is, spelled out only if there is something to report.
#[derive(Clone, Copy)]
pub(super) enum At<'a> {
    Root,
    Field(&'a At<'a>, &'a str),
    Index(&'a At<'a>, usize),
}

impl fmt::Display for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// The fields that every object has, whatever its schema says.
pub(super) const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

impl Schema {
    fn of(json_type: Type) -> Self {
        Self { json_type: Some(json_type), ..Self::default() }
    }

    fn with(mut self, names: &[&str], schema: &Self) -> Self {
        self.properties.extend(names.iter().map(|&name| (name.to_owned(), schema.clone())));
        self
    }

    /// The schema of a kind of which only the envelope is known.
    pub(super) fn schemaless() -> Self {
        let text = Self::of(Type::String);
        let list =
            |list_type, items| Self { list_type, items: Some(Box::new(items)), ..Self::of(Type::Array) };
        let owner = Self { map_type: MapType::Atomic, ..Self::of(Type::Object) }
            .with(&["apiVersion", "kind", "name", "uid"], &text)
            .with(&["controller", "blockOwnerDeletion"], &Self::of(Type::Boolean));
        let metadata = Self::of(Type::Object)
            .with(&["name", "generateName", "namespace", "selfLink", "uid", "resourceVersion"], &text)
            .with(&["creationTimestamp", "deletionTimestamp"], &text)
            .with(&["generation", "deletionGracePeriodSeconds"], &Self::of(Type::Integer))
            .with(
                &["labels", "annotations"],
                &Self { additional_properties: Some(Box::new(text.clone())), ..Self::of(Type::Object) },
            )
            .with(&["finalizers"], &list(ListType::Set, text.clone()))
            .with(
                &["ownerReferences"],
                &Self { list_keys: vec!["uid".to_owned()], ..list(ListType::Map, owner) },
            )
            .with(&["managedFields"], &Self::of(Type::Array));
        Self { preserves_unknown: true, is_incomplete: true, ..Self::of(Type::Object) }
            .with(&["apiVersion", "kind"], &text)
            .with(&["metadata"], &metadata)
    }

    /// This schema's envelope around a CRD's `openAPIV3Schema`.
    pub(super) fn with_body(&self, open_api: &Value) -> serde_json::Result<Self> {
        let mut schema = Self::deserialize(open_api)?;
        schema.properties.extend(self.properties.clone());
        Ok(schema)
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.additional_properties.as_deref())
    }

    pub(super) fn keeps_undeclared(&self, name: &str) -> bool {
        self.preserves_unknown || (self.is_resource && ENVELOPE.contains(&name))
    }

    /// Drops undeclared fields, adding their paths to `unknown`, and fills in defaults.
    pub(super) fn conform(&self, value: &mut Value, at: At, nulls: Nulls, unknown: &mut Vec<String>) {
        match value {
            Value::Object(map) => {
                map.retain(|name, value| match self.field(name) {
                    _ if self.is_resource && !matches!(at, At::Root) && ENVELOPE.contains(&name.as_str()) => {
                        true
                    }
                    Some(field) => {
                        field.default_null(value);
                        field.conform(value, At::Field(&at, name), nulls, unknown);
                        field.nullable || nulls == Nulls::Keep || !value.is_null()
                    }
                    None if self.keeps_undeclared(name) => true,
                    None => {
                        unknown.push(At::Field(&at, name).to_string());
                        false
                    }
                });
                for (name, field) in &self.properties {
                    if let Some(default) = field.default.as_ref().filter(|_| !map.contains_key(name)) {
                        field.conform(map.entry(name).or_insert(default.clone()), at, nulls, &mut Vec::new());
                    }
                }
            }
            Value::Array(items) => {
                let Some(schema) = &self.items else { return };
                for (index, item) in items.iter_mut().enumerate() {
                    schema.default_null(item);
                    schema.conform(item, At::Index(&at, index), nulls, unknown);
                }
            }
            _ => {}
        }
    }

    fn default_null(&self, value: &mut Value) {
        if let (Value::Null, false, Some(default)) = (&value, self.nullable, &self.default) {
            value.clone_from(default);
        }
    }

    /// The first value whose type the schema rules out. Nulls and undeclared fields pass.
    pub(super) fn find_mistyped(&self, value: &Value, at: At) -> Option<String> {
        match (value, self.json_type) {
            (Value::Null, _) => None,
            (_, Some(expected)) if !expected.admits(value) => {
                Some(format!("{at}: expected {expected}, got {value}"))
            }
            (Value::Object(map), _) => map
                .iter()
                .find_map(|(name, value)| self.field(name)?.find_mistyped(value, At::Field(&at, name))),
            (Value::Array(items), _) => (items.iter().enumerate())
                .find_map(|(index, item)| self.items.as_ref()?.find_mistyped(item, At::Index(&at, index))),
            _ => None,
        }
    }
}
