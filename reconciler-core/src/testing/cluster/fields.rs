//! Sets of field paths, in the notation of `managedFields`, and how a schema divides an object into fields.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use super::{
    object::entries,
    schema::{ListType, MapType, Schema},
};

/// The step to an item that has none of its list's keys.
pub(super) const KEYLESS: &str = "k:{}";

/// What is known about the structure of a value.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    Declared(&'a Schema),
    /// The schema allows anything here.
    Free,
    /// There is a schema, but we do not have it. Maps are taken for structs, and lists as atomic.
    Unknown,
}

/// A separately owned part of a map or a list.
pub(super) struct Child<'a> {
    /// `f:<field>`, `k:<keys>` or `v:<value>`.
    pub(super) step: String,
    pub(super) shape: Shape<'a>,
    pub(super) value: &'a Value,
}

impl<'a> Shape<'a> {
    pub(super) fn field(self, name: &str) -> Self {
        match self {
            Self::Declared(schema) => match schema.field(name) {
                Some(field) => Self::Declared(field),
                None if schema.is_incomplete => Self::Unknown,
                None => Self::Free,
            },
            other => other,
        }
    }

    pub(super) fn item(self) -> Self {
        match self {
            Self::Declared(Schema { items: Some(items), .. }) => Self::Declared(items),
            _ => Self::Free,
        }
    }

    /// Whether `step` leads to a field of a struct, not to an entry of a map or a list.
    fn declares(self, step: &str) -> bool {
        step.strip_prefix("f:").is_some_and(|name| match self {
            Self::Declared(schema) => schema.is_incomplete || schema.properties.contains_key(name),
            Self::Free => false,
            Self::Unknown => true,
        })
    }

    /// Whether the parts of `value` are owned one by one.
    pub(super) fn divides(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Declared(schema), Value::Object(_)) => schema.map_type == MapType::Granular,
            (Self::Declared(schema), Value::Array(_)) => schema.list_type != ListType::Atomic,
            _ => value.is_object(),
        }
    }

    /// Whether `value` has a part of the wrong type, or an item without its list's keys.
    pub(super) fn is_flawed(self, value: &'a Value) -> bool {
        let Self::Declared(schema) = self else { return false };
        (!value.is_null() && schema.json_type.is_some_and(|expected| !expected.admits(value)))
            || self
                .children(value)
                .iter()
                .any(|child| child.step == KEYLESS || child.shape.is_flawed(child.value))
    }

    /// What identifies `item` in a list of this shape.
    pub(super) fn step_to(self, item: &Value) -> String {
        match self {
            Self::Declared(schema) if schema.list_type == ListType::Map => {
                let default = |key| schema.items.as_ref()?.field(key)?.default.as_ref();
                let keys = schema
                    .list_keys
                    .iter()
                    .filter_map(|key| Some((key, item.get(key).or_else(|| default(key))?)));
                format!("k:{}", serde_json::json!(keys.collect::<BTreeMap<_, _>>()))
            }
            _ => format!("v:{item}"),
        }
    }

    pub(super) fn children(self, value: &'a Value) -> Vec<Child<'a>> {
        match value {
            _ if !self.divides(value) => Vec::new(),
            Value::Array(items) => items
                .iter()
                .map(|value| Child { step: self.step_to(value), shape: self.item(), value })
                .collect(),
            _ => entries(value)
                .map(|(name, value)| Child { step: step(name), shape: self.field(name), value })
                .collect(),
        }
    }
}

pub(super) fn step(field: &str) -> String {
    ["f:", field].concat()
}

/// A set of paths, as a tree. No branch is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Fields {
    /// Whether the path to this node is itself in the set.
    pub(super) is_member: bool,
    pub(super) children: BTreeMap<String, Fields>,
}

impl Fields {
    /// The fields that applying `value` lays claim to.
    pub(super) fn of(shape: Shape, value: &Value) -> Self {
        let is_empty_map = value.as_object().is_some_and(serde_json::Map::is_empty);
        let mut fields = Self { is_member: is_empty_map || !shape.divides(value), ..Self::default() };
        for child in shape.children(value) {
            let mut inner = Self::of(child.shape, child.value);
            inner.is_member |= !shape.declares(&child.step);
            fields.insert(child.step, inner);
        }
        fields
    }

    /// Every path in `value`, to maps and lists too.
    fn all(shape: Shape, value: &Value) -> Self {
        let children = shape.children(value).into_iter().map(|it| (it.step, Self::all(it.shape, it.value)));
        Self { is_member: true, children: children.collect() }
    }

    pub(super) fn parse(notation: &Value) -> Self {
        let steps = entries(notation).filter(|(step, _)| *step != ".");
        let children: BTreeMap<_, _> =
            steps.map(|(step, inner)| (step.clone(), Self::parse(inner))).collect();
        Self { is_member: children.is_empty() || notation.get(".").is_some(), children }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_member && self.children.is_empty()
    }

    pub(super) fn insert(&mut self, step: String, inner: Self) {
        if !inner.is_empty() {
            self.children.insert(step, inner);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.is_member |= other.is_member;
        for (step, inner) in &other.children {
            self.children.entry(step.clone()).or_default().add(inner);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.is_member &= !other.is_member;
        for (step, theirs) in &other.children {
            if let Some(ours) = self.children.get_mut(step) {
                ours.subtract(theirs);
                if ours.is_empty() {
                    self.children.remove(step);
                }
            }
        }
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { is_member: self.is_member && other.is_member, ..Self::default() };
        for (step, ours) in &self.children {
            if let Some(theirs) = other.children.get(step) {
                common.insert(step.clone(), ours.intersection(theirs));
            }
        }
        common
    }

    /// Adds the struct fields on the way to each member: who has a part of a struct has a share in the struct.
    pub(super) fn with_enclosing_structs(mut self, shape: Shape) -> Self {
        for (step, inner) in &mut self.children {
            let inner_shape = step.strip_prefix("f:").map_or(shape.item(), |name| shape.field(name));
            *inner = std::mem::take(inner).with_enclosing_structs(inner_shape);
            inner.is_member |= shape.declares(step);
        }
        self
    }

    /// The members, as in `.spec.ports[{"name":"http"}].port`.
    pub(super) fn paths(&self) -> Vec<String> {
        let below = self.children.iter().flat_map(|(step, inner)| {
            let head = match step.split_once(':') {
                Some(("f", name)) => format!(".{name}"),
                other => format!("[{}]", other.map_or(step.as_str(), |(_, item)| item)),
            };
            inner.paths().into_iter().map(move |tail| [head.as_str(), &tail].concat())
        });
        self.is_member.then(String::new).into_iter().chain(below).collect()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.is_member && !self.children.is_empty() {
            map.serialize_entry(".", &Self::default())?;
        }
        for (step, inner) in &self.children {
            map.serialize_entry(step, inner)?;
        }
        map.end()
    }
}

/// How one version of an object differs from the one before.
#[derive(Default)]
pub(super) struct Difference {
    /// Added or changed.
    pub(super) written: Fields,
    pub(super) removed: Fields,
}

impl Difference {
    pub(super) fn between(shape: Shape, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut difference = Self::default();
        match (old, new) {
            (None, Some(new)) => difference.written = Fields::all(shape, new),
            (Some(old), None) => difference.removed = Fields::all(shape, old),
            (Some(old), Some(new)) if old != new => {
                let mut pairs = BTreeMap::new();
                for (side, value) in [old, new].into_iter().enumerate() {
                    for child in shape.children(value) {
                        pairs.entry(child.step).or_insert((child.shape, [Vec::new(), Vec::new()])).1[side]
                            .push(child.value);
                    }
                }
                let is_whole = |value: &Value| !value.is_null() && !shape.divides(value);
                difference.written.is_member = pairs.is_empty() || is_whole(old) || is_whole(new);
                for (step, (shape, [old, new])) in pairs {
                    let inner = if old == new {
                        continue;
                    } else if old.len() > 1 || new.len() > 1 {
                        // Items that repeat a key cannot be paired, so they count as replaced.
                        let all = |items: &[&Value]| {
                            items.first().map(|item| Fields::all(shape, item)).unwrap_or_default()
                        };
                        Self { written: all(&new), removed: all(&old) }
                    } else {
                        Self::between(shape, old.first().copied(), new.first().copied())
                    };
                    difference.written.insert(step.clone(), inner.written);
                    difference.removed.insert(step, inner.removed);
                }
            }
            _ => {}
        }
        difference
    }
}
