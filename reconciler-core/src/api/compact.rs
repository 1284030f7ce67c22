//! Copies an object's JSON without `managedFields`, in one scan: most of what an event or a list costs.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The metadata comes first, whatever order the server chose.
const START: &str = "{\"metadata\":";

/// The JSON of an object without `managedFields`. It is read only from JSON that is in memory.
pub(crate) struct Compact {
    json: Box<str>,
    metadata_end: usize,
    // Each is empty if there is no such member.
    finalizers: Range<usize>,
    status: Range<usize>,
}

/// The members of an object and of its metadata, unparsed and in order.
struct Members<'a> {
    metadata: Vec<Member<'a>>,
    others: Vec<Member<'a>>,
}

/// A name in its quotes, and its value.
type Member<'a> = (&'a str, &'a str);

impl Compact {
    pub(crate) fn whole(&self) -> &str {
        &self.json
    }

    pub(super) fn metadata(&self) -> &str {
        &self.json[START.len()..self.metadata_end]
    }

    pub(super) fn finalizers(&self) -> Option<&str> {
        self.part(&self.finalizers)
    }

    pub(super) fn status(&self) -> Option<&str> {
        self.part(&self.status)
    }

    /// The whole, with `status` in the place of its own.
    pub(super) fn with_status(&self, status: &impl fmt::Display) -> String {
        let json = &self.json;
        match self.status() {
            Some(_) => format!("{}{status}{}", &json[..self.status.start], &json[self.status.end..]),
            None => format!("{{\"status\":{status},{}", &json[1..]),
        }
    }

    fn part(&self, range: &Range<usize>) -> Option<&str> {
        Some(&self.json[range.clone()]).filter(|part| !part.is_empty())
    }

    fn join(Members { metadata, others }: &Members<'_>) -> Self {
        // Exact, because the cache keeps this very allocation.
        let all = metadata.iter().chain(others);
        let members: usize = all.map(|(name, value)| name.len() + value.len() + ":,".len()).sum();
        let mut json =
            String::with_capacity(START.len() + members + "{}".len() + usize::from(metadata.is_empty()));
        json.extend([START, "{"]);
        let finalizers = append(&mut json, metadata, "\"finalizers\"");
        json.push('}');
        let metadata_end = json.len();
        let status = append(&mut json, others, "\"status\"");
        json.push('}');
        debug_assert_eq!(json.len(), json.capacity());
        Self { json: json.into(), metadata_end, finalizers, status }
    }
}

/// Adds `members` to the object that is open in `json`, and tells where the value of `wanted` went.
fn append(json: &mut String, members: &[Member<'_>], wanted: &str) -> Range<usize> {
    let mut place = 0..0;
    for (name, value) in members {
        if !json.ends_with('{') {
            json.push(',');
        }
        json.push_str(name);
        json.push(':');
        json.push_str(value);
        if *name == wanted {
            place = json.len() - value.len()..json.len();
        }
    }
    place
}

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Level::Object).map(|members| Self::join(&members))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Object,
    Metadata,
}

struct Metadata<'a>(Members<'a>);

impl<'de> Deserialize<'de> for Metadata<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Level::Metadata).map(Self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
        // Room for every field of `ObjectMeta`.
        let mut members = Members { metadata: Vec::new(), others: Vec::with_capacity(16) };
        while let Some(name) = map.next_key::<&RawValue>()? {
            if self == Self::Object && name.get() == "\"metadata\"" {
                let metadata = map.next_value::<Option<Metadata<'de>>>()?;
                members.metadata = metadata.map(|Metadata(inner)| inner.others).unwrap_or_default();
                continue;
            }
            let value = map.next_value::<&RawValue>()?;
            if self == Self::Object || name.get() != "\"managedFields\"" {
                members.others.push((name.get(), value.get()));
            }
        }
        Ok(members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compact(sent: &str) -> Compact {
        serde_json::from_str(sent).unwrap()
    }

    #[test]
    fn puts_the_metadata_first_and_drops_managed_fields() {
        let object = compact(r#"{"a":1, "metadata":{"b":"{","managedFields":[],"c":3}}"#);
        assert_eq!(object.whole(), r#"{"metadata":{"b":"{","c":3},"a":1}"#);
        assert_eq!(object.metadata(), r#"{"b":"{","c":3}"#);
        assert_eq!(compact(r#"{"metadata":null,"code":410}"#).whole(), r#"{"metadata":{},"code":410}"#);
    }

    #[test]
    fn finds_finalizers_and_status_only_on_their_own_level() {
        let object = compact(r#"{"status":{"a":1},"metadata":{"finalizers":["f"]}}"#);
        assert_eq!((object.finalizers(), object.status()), (Some(r#"["f"]"#), Some(r#"{"a":1}"#)));
        let object = compact(r#"{"finalizers":["f"],"metadata":{"status":1}}"#);
        assert_eq!((object.finalizers(), object.status()), (None, None));
    }
}
