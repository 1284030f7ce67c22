//! Who owns which fields of an object: its `managedFields`.

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{
    catalog::Kind,
    fields::{Difference, Fields, Shape},
    object::{Object, is_blank},
    refusal::{Cause, Refusal, Result},
    schema::Schema,
    server::Part,
};

const UNOWNED: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "selfLink",
    "managedFields",
];

#[derive(Clone, Default)]
pub(super) struct Managers(BTreeMap<Manager, Claim>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Manager {
    operation: Operation,
    name: String,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Operation {
    Apply,
    Update,
}

#[derive(Clone)]
struct Claim {
    fields: Arc<Fields>,
    api_version: String,
    time: String,
}

/// The sender of a write.
pub(super) struct Writer<'a> {
    pub(super) name: &'a str,
    pub(super) kind: &'a Kind,
    pub(super) part: Part,
    pub(super) now: String,
}

impl Writer<'_> {
    pub(super) fn shape(&self) -> Shape<'_> {
        Shape::Declared(&self.kind.schema)
    }

    /// Leaves out what nobody owns, and what this write cannot change.
    pub(super) fn ownable(&self, mut fields: Fields) -> Fields {
        fields.is_member = false;
        fields.children.retain(|step, inner| match (step.as_str(), self.part) {
            ("f:status", Part::Main) => !self.kind.has_status,
            ("f:spec", Part::Status) | ("f:apiVersion" | "f:kind", _) => false,
            // A write to the status changes no metadata, yet a real server counts it.
            ("f:metadata", _) => {
                inner.is_member = false;
                inner.children.retain(|step, _| !UNOWNED.contains(&step.trim_start_matches("f:")));
                !inner.is_empty()
            }
            _ => true,
        });
        fields
    }

    fn difference(&self, old: Option<&Value>, new: &Value) -> Difference {
        let Difference { written, removed } = Difference::between(self.shape(), old, Some(new));
        Difference { written: self.ownable(written), removed: self.ownable(removed) }
    }

    fn manager(&self, operation: Operation) -> Manager {
        Manager { operation, name: self.name.to_owned(), part: self.part }
    }

    fn claim(&self, fields: Fields) -> Claim {
        Claim { fields: Arc::new(fields), api_version: self.kind.api_version.clone(), time: self.now.clone() }
    }
}

impl Managers {
    /// Reads `managedFields` as a client sent them. `[{}]` clears them; `None` means that they stay as they are.
    pub(super) fn parse(managed_fields: &Value) -> Option<Self> {
        let entries = managed_fields.as_array().filter(|entries| !entries.is_empty())?;
        if matches!(&entries[..], [only] if is_blank(only)) {
            return Some(Self::default());
        }
        let parse_entry = |entry: &Value| {
            let operation = match entry.text("operation") {
                "Apply" => Operation::Apply,
                "Update" => Operation::Update,
                _ => return None,
            };
            let part = if entry["subresource"] == "status" { Part::Status } else { Part::Main };
            let claim = Claim {
                fields: Arc::new(Fields { is_member: false, ..Fields::parse(&entry["fieldsV1"]) }),
                api_version: entry["apiVersion"].as_str()?.to_owned(),
                time: entry.text("time").to_owned(),
            };
            Some((Manager { operation, name: entry.text("manager").to_owned(), part }, claim))
        };
        entries.iter().map(parse_entry).collect::<Option<_>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Equal, times aside.
    pub(super) fn same_ownership(&self, other: &Self) -> bool {
        self.ownership().eq(other.ownership())
    }

    fn ownership(&self) -> impl Iterator<Item = (&Manager, &Arc<Fields>)> {
        self.0.iter().map(|(manager, claim)| (manager, &claim.fields))
    }

    /// Every field that has an owner.
    pub(super) fn owned(&self) -> Fields {
        let mut owned = Fields::default();
        self.0.values().for_each(|claim| owned.add(&claim.fields));
        owned
    }

    /// A write that is no apply takes what it changes from whoever had it.
    pub(super) fn record_update(&mut self, writer: &Writer, old: Option<&Value>, new: &Value) {
        let difference = writer.difference(old, new);
        self.release(&difference, None);
        let Difference { mut written, .. } = difference;
        if !written.is_empty() {
            let manager = writer.manager(Operation::Update);
            if let Some(earlier) = self.0.get(&manager) {
                written.add(&earlier.fields);
            }
            self.0.insert(manager, writer.claim(written));
        }
    }

    /// What the server itself removes has no owner any more.
    pub(super) fn record_removal(&mut self, schema: &Schema, old: &Value, new: &Value) {
        self.release(&Difference::between(Shape::Declared(schema), Some(old), Some(new)), None);
    }

    /// Starts an apply: `fields` replace what the writer applied before, which is returned.
    pub(super) fn claim(&mut self, writer: &Writer, fields: Fields) -> Option<Fields> {
        let earlier = self.0.insert(writer.manager(Operation::Apply), writer.claim(fields))?;
        Some(Arc::unwrap_or_clone(earlier.fields))
    }

    /// Ends an apply. It may change a field that another manager owns only by force.
    pub(super) fn settle(&mut self, writer: &Writer, old: &Value, new: &Value, force: bool) -> Result<()> {
        let (applier, difference) = (writer.manager(Operation::Apply), writer.difference(Some(old), new));
        let mut causes = Vec::new();
        for (manager, claim) in self.0.iter().filter(|(manager, _)| !force && **manager != applier) {
            let paths = claim.fields.intersection(&difference.written).paths().into_iter();
            causes.extend(paths.map(|path| (format!("conflict with {:?}", manager.name), path)));
        }
        if causes.is_empty() {
            self.release(&difference, Some(&applier));
            return Ok(());
        }
        let listed = causes.iter().map(|(who, path)| format!("{who}: {path}")).collect::<Vec<_>>().join("\n");
        let plural = if causes.len() == 1 { "" } else { "s" };
        let message = format_args!("Apply failed with {} conflict{plural}: {listed}", causes.len());
        let causes: Vec<_> =
            causes.iter().map(|(who, path)| Cause::new("FieldManagerConflict", path, who)).collect();
        Err(Refusal::new(StatusCode::CONFLICT, "Conflict", message).because(&causes))
    }

    fn release(&mut self, difference: &Difference, except: Option<&Manager>) {
        self.0.retain(|manager, claim| {
            for lost in [&difference.written, &difference.removed] {
                if Some(manager) != except && !lost.intersection(&claim.fields).is_empty() {
                    Arc::make_mut(&mut claim.fields).subtract(lost);
                }
            }
            !claim.fields.is_empty()
        });
    }
}

impl Serialize for Managers {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry<'a> {
            manager: &'a str,
            operation: Operation,
            api_version: &'a str,
            #[serde(skip_serializing_if = "str::is_empty")]
            time: &'a str,
            fields_type: &'a str,
            fields_v1: &'a Fields,
            #[serde(skip_serializing_if = "Option::is_none")]
            subresource: Option<&'a str>,
        }
        serializer.collect_seq(self.0.iter().map(|(manager, claim)| Entry {
            manager: &manager.name,
            operation: manager.operation,
            api_version: &claim.api_version,
            time: &claim.time,
            fields_type: "FieldsV1",
            fields_v1: &claim.fields,
            subresource: (manager.part == Part::Status).then_some("status"),
        }))
    }
}
