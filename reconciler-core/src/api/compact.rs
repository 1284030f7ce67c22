//! Splits an object's JSON in one scan, which is most of what an event or a list costs.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The members of an object and of its metadata, unparsed and in order, without `managedFields`.
pub(crate) struct Members<'a> {
    metadata: Vec<Member<'a>>,
    others: Vec<Member<'a>>,
}

/// A name in its quotes, and its value.
type Member<'a> = (&'a str, &'a str);

/// The object's JSON, and where two of its values stand in it.
pub(crate) struct Joined {
    pub(crate) json: String,
    pub(super) metadata: Range<usize>,
    pub(super) status: Option<Range<usize>>,
}

impl Members<'_> {
    pub(crate) fn join(&self) -> Joined {
        const START: &str = "{\"metadata\":";
        // Exact, because the cache keeps this very allocation.
        let all = self.metadata.iter().chain(&self.others);
        let members: usize = all.map(|(name, value)| name.len() + value.len() + ":,".len()).sum();
        let mut json =
            String::with_capacity(START.len() + members + "{}".len() + usize::from(self.metadata.is_empty()));
        json.push_str(START);
        json.push('{');
        for (index, (name, value)) in self.metadata.iter().enumerate() {
            json.extend([if index == 0 { "" } else { "," }, name, ":", value]);
        }
        json.push('}');
        let (metadata, mut status) = (START.len()..json.len(), None);
        for (name, value) in &self.others {
            json.extend([",", name, ":", value]);
            if *name == "\"status\"" {
                status = Some(json.len() - value.len()..json.len());
            }
        }
        json.push('}');
        Joined { json, metadata, status }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Level::Object)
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
        let mut members = Members { metadata: Vec::new(), others: Vec::with_capacity(8) };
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

    #[test]
    fn joins_without_room_to_spare() {
        for (sent, expected) in [
            (
                r#"{"a":1, "metadata":{"b":2,"managedFields":[],"c":3}}"#,
                r#"{"metadata":{"b":2,"c":3},"a":1}"#,
            ),
            (r#"{"metadata":null,"code":410}"#, r#"{"metadata":{},"code":410}"#),
        ] {
            let json = serde_json::from_str::<Members<'_>>(sent).unwrap().join().json;
            assert_eq!((json.as_str(), json.capacity()), (expected, expected.len()));
        }
    }
}
