//! Server-side apply: merge the configuration in, then remove what its sender no longer wants and nobody else owns.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    admission,
    catalog::Kind,
    fields::{Fields, KEYLESS, Shape, step},
    managers::Writer,
    object::{Object, is_blank},
    refusal::{Refusal, Result},
    reply::Reply,
    request::Call,
    schema::{At, Nulls},
    server::{Part, Server, Target},
    write::Draft,
};

impl Server {
    pub(super) fn apply(
        &mut self,
        target: &Target,
        call: &Call,
        warnings: &mut Vec<String>,
    ) -> Result<Reply> {
        let kind = &*target.kind;
        call.check_write_options()?;
        if call.option("fieldManager").is_empty() {
            return Err(Refusal::unprocessable("fieldManager: Required value: is required for apply patch"));
        }
        let old = self.store.get(&target.key());
        if old.is_none() && target.part == Part::Status {
            return Err(target.not_found());
        }
        let config = call.yaml()?;
        check_config(kind, &config)?;

        let live = old.as_ref().map_or_else(|| json!({ "metadata": {} }), |old| old.value_as(kind));
        let mut managers = old.as_ref().map(|old| old.managers.clone()).unwrap_or_default();
        let writer = Writer { name: call.manager(), kind, part: target.part, now: self.now() };
        if old.is_some() && managers.is_empty() {
            managers.record_update(
                &Writer { name: "before-first-apply", now: self.now(), ..writer },
                None,
                &live,
            );
        }
        let shape = writer.shape();
        let mut value = live.clone();
        merge(shape, &mut value, &config);
        if let Some(earlier) = managers.claim(&writer, writer.ownable(Fields::of(shape, &config))) {
            remove_abandoned(shape, &mut value, earlier, managers.owned());
        }
        managers.settle(&writer, &live, &value, call.flag("force"))?;

        admission::normalize(kind, &mut value, Nulls::Keep);
        if old.is_none() && !value.uid().is_empty() {
            let why = format_args!(
                "uid mismatch: the provided object specified uid {}, and no existing object was found",
                value.uid()
            );
            return Err(Refusal::conflict(kind, target.name, why));
        }
        admission::place(target, &mut value)?;
        match old {
            Some(old) => self.update(target, call, &old, Draft { value, managers }, warnings),
            None => self.create(target, call, Draft { value, managers }, warnings),
        }
    }
}

/// Apply prunes nothing: a configuration that does not fit the schema is refused.
fn check_config(kind: &Kind, config: &Value) -> Result<()> {
    let (api_version, name) = (config.text("apiVersion"), config.text("kind"));
    if api_version != kind.api_version || name.is_empty() || (!kind.name.is_empty() && name != kind.name) {
        return Err(Refusal::bad_request(format_args!("invalid object type: {api_version}, Kind={name}")));
    }
    if !config.meta()["managedFields"].is_null() {
        return Err(Refusal::bad_request("metadata.managedFields must be nil"));
    }
    let problem = (kind.schema.find_mistyped(config, At::Root))
        .or_else(|| find_unmergeable(Shape::Declared(&kind.schema), config, At::Root));
    problem.map_or(Ok(()), |it| {
        Err(Refusal::unclassified(format_args!("failed to create typed patch object: .{it}")))
    })
}

fn find_unmergeable(shape: Shape, value: &Value, at: At) -> Option<String> {
    let Shape::Declared(schema) = shape else { return None };
    match value {
        Value::Object(map) => map.iter().find_map(|(name, value)| {
            let at = At::Field(&at, name);
            if schema.field(name).is_none() && !schema.keeps_undeclared(name) {
                return Some(format!("{at}: field not declared in schema"));
            }
            find_unmergeable(shape.field(name), value, at)
        }),
        Value::Array(items) => {
            let mut seen = BTreeSet::new();
            items.iter().enumerate().find_map(|(index, item)| {
                let at = At::Index(&at, index);
                match shape.divides(value).then(|| shape.step_to(item)) {
                    Some(step) if step == KEYLESS => {
                        Some(format!("{at}: the item has none of the list's keys"))
                    }
                    Some(step) if !seen.insert(step.clone()) => {
                        Some(format!("{at}: duplicate entries for key {}", &step[2..]))
                    }
                    _ => find_unmergeable(shape.item(), item, at),
                }
            })
        }
        _ => None,
    }
}

fn merge(shape: Shape, live: &mut Value, config: &Value) {
    let divided = shape.divides(live) && !is_blank(live);
    match (live, config) {
        (Value::Object(live), Value::Object(config)) if divided => {
            for (name, value) in config {
                merge(shape.field(name), live.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(live), Value::Array(config)) if divided => {
            *live = merge_items(shape, std::mem::take(live), config);
        }
        (_, Value::Null) if divided => {}
        (live, config) => live.clone_from(config),
    }
}

/// The configuration's items come in its order; the others stay as near their places as that allows.
fn merge_items(shape: Shape, live: Vec<Value>, config: &[Value]) -> Vec<Value> {
    let positions: BTreeMap<_, _> =
        config.iter().enumerate().map(|(index, item)| (shape.step_to(item), index)).collect();
    let live: Vec<_> =
        live.into_iter().map(|item| (positions.get(&shape.step_to(&item)).copied(), item)).collect();
    let mut applied = vec![Value::Null; config.len()];
    let mut shared = BTreeSet::new();
    for (position, item) in &live {
        if let Some(position) = *position {
            applied[position].clone_from(item);
            shared.insert(position);
        }
    }
    applied.iter_mut().zip(config).for_each(|(item, config)| merge(shape.item(), item, config));

    let mut applied = applied.into_iter().enumerate().peekable();
    let mut merged = Vec::new();
    for (position, item) in live {
        match position {
            None => merged.push(item),
            Some(position) if shared.first() == Some(&position) => {
                shared.pop_first();
                while let Some((_, item)) = applied.next_if(|(index, _)| *index <= position) {
                    merged.push(item);
                }
            }
            Some(_) => {}
        }
    }
    merged.extend(applied.map(|(_, item)| item));
    merged
}

/// Removes what was applied `earlier` and would not be there without it: fields that nobody owns now, and structs in
/// which no field with an owner is left.
fn remove_abandoned(shape: Shape, value: &mut Value, earlier: Fields, owned: Fields) {
    let fields_of = |value: &Value| Fields::of(shape, value).with_enclosing_structs(shape);
    let all = fields_of(value);
    let lost_without = |fields: &Fields| {
        let (mut rest, mut lost) = (value.clone(), all.clone());
        remove(shape, &mut rest, fields);
        lost.subtract(&fields_of(&rest));
        lost
    };
    let mut earlier = earlier.with_enclosing_structs(shape);
    if let Some(metadata) = earlier.children.get_mut("f:metadata") {
        metadata.is_member = false;
    }
    let mut unowned = lost_without(&earlier);
    unowned.subtract(&owned.with_enclosing_structs(shape));
    if !unowned.is_empty() {
        let abandoned = lost_without(&unowned).intersection(&earlier);
        remove(shape, value, &abandoned);
    }
}

fn remove(shape: Shape, value: &mut Value, fields: &Fields) {
    let keep = |step: String, shape: Shape, value: &mut Value| match fields.children.get(&step) {
        Some(inner) if inner.is_member => false,
        Some(inner) => {
            let was_blank = is_blank(value);
            remove(shape, value, inner);
            // A real server leaves null, not an empty map or list, even where the schema then refuses it.
            if !was_blank && is_blank(value) {
                *value = Value::Null;
            }
            true
        }
        None => true,
    };
    match value {
        Value::Object(map) => map.retain(|name, value| keep(step(name), shape.field(name), value)),
        Value::Array(items) => items.retain_mut(|item| keep(shape.step_to(item), shape.item(), item)),
        _ => {}
    }
}
