//! Copies an object's JSON without `managedFields`, in one scan: most of what an event or a list costs.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::value::RawValue;

const METADATA: &str = "{\"metadata\":";
const STATUS: &str = ",\"status\":";
const TYPE_NAMES: [&str; 2] = ["\"apiVersion\"", "\"kind\""];

/// The JSON of an object without `managedFields`. It is read only from JSON that is in memory.
///
/// Each write changes the size of metadata or status. The rest is mostly larger, and is kept apart so that it
/// fits where its last version was: in one piece, a wave of new objects leaves a fifth of the heap in holes.
pub(crate) struct Compact {
    /// `{"metadata":{..}`, and `,"status":..` if there is one.
    head: Box<str>,
    /// `,"apiVersion":..,"kind":..`, and then `,"spec":..` and all other members.
    tail: Box<str>,
    metadata_end: u32,
    /// In `tail`.
    body_start: u32,
    /// In `head`. Empty if there is no such member.
    finalizers: Range<u32>,
}

/// An object as it comes from the server, and what was left out of it.
pub(crate) struct Scanned<'a> {
    pub(crate) json: Compact,
    pub(super) managed_fields: Option<&'a RawValue>,
}

/// The members of an object and of its metadata, unparsed and in order.
#[derive(Default)]
struct Members<'a> {
    metadata: Metadata<'a>,
    status: Option<&'a str>,
    others: Vec<Member<'a>>,
}

/// A name in its quotes, and its value.
type Member<'a> = (&'a str, &'a str);

impl Compact {
    pub(crate) fn whole(&self) -> String {
        [&self.head, &self.tail, "}"].concat()
    }

    /// The whole, with `status` in the place of its own.
    pub(super) fn with_status(&self, status: &str) -> String {
        [&self.head[..self.metadata_end as usize], STATUS, status, &self.tail, "}"].concat()
    }

    pub(super) fn metadata(&self) -> &str {
        &self.head[METADATA.len()..self.metadata_end as usize]
    }

    /// All that is neither metadata, status nor the name of its type, which the items of a list may lack.
    pub(super) fn body(&self) -> &str {
        &self.tail[self.body_start as usize..]
    }

    pub(super) fn finalizers(&self) -> Option<&str> {
        self.head
            .get(self.finalizers.start as usize..self.finalizers.end as usize)
            .filter(|list| !list.is_empty())
    }

    pub(super) fn status(&self) -> Option<&str> {
        self.head[self.metadata_end as usize..].strip_prefix(STATUS)
    }

    fn join(Members { metadata, status, others }: &Members<'_>) -> Self {
        let metadata = &metadata.members;
        // The sizes are exact, because the cache keeps these very allocations.
        let metadata_size = METADATA.len() + "{}".len() + size(metadata).saturating_sub(",".len());
        let mut head =
            String::with_capacity(metadata_size + status.map_or(0, |json| STATUS.len() + json.len()));
        let mut finalizers = 0..0;
        head.extend([METADATA, "{"]);
        for (index, (name, value)) in metadata.iter().enumerate() {
            head.extend([if index == 0 { "" } else { "," }, name, ":", value]);
            if *name == "\"finalizers\"" {
                finalizers = (head.len() - value.len()) as u32..head.len() as u32;
            }
        }
        head.push('}');
        let metadata_end = head.len() as u32;
        head.extend(status.iter().flat_map(|json| [STATUS, json]));

        let mut tail = String::with_capacity(size(others));
        let spelled = |of_type| {
            let members = others.iter().filter(move |(name, _)| TYPE_NAMES.contains(name) == of_type);
            members.flat_map(|(name, value)| [",", name, ":", value])
        };
        tail.extend(spelled(true));
        let body_start = tail.len() as u32;
        tail.extend(spelled(false));
        debug_assert_eq!((head.len(), tail.len()), (head.capacity(), tail.capacity()));
        Self { head: head.into(), tail: tail.into(), metadata_end, body_start, finalizers }
    }
}

/// As `from_slice`, which would check the UTF-8 of each member on its own.
pub(crate) fn scan<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    match str::from_utf8(json) {
        Ok(json) => serde_json::from_str(json),
        // It ends in mid-character, so what comes before ends early too.
        Err(error) if error.error_len().is_none() => scan(&json[..error.valid_up_to()]),
        Err(error) => Err(de::Error::custom(error)),
    }
}

/// With a comma before each.
fn size(members: &[Member<'_>]) -> usize {
    members.iter().map(|(name, value)| name.len() + value.len() + ",:".len()).sum()
}

impl<'de: 'a, 'a> Deserialize<'de> for Scanned<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = deserializer.deserialize_map(Members::default())?;
        Ok(Self { json: Compact::join(&members), managed_fields: members.metadata.managed_fields })
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<&RawValue>()? {
            match name.get() {
                "\"metadata\"" => {
                    self.metadata = map.next_value::<Option<Metadata<'_>>>()?.unwrap_or_default();
                }
                "\"status\"" => self.status = Some(map.next_value::<&RawValue>()?.get()),
                name => self.others.push((name, map.next_value::<&RawValue>()?.get())),
            }
        }
        Ok(self)
    }
}

#[derive(Default)]
struct Metadata<'a> {
    members: Vec<Member<'a>>,
    managed_fields: Option<&'a RawValue>,
}

impl<'de> Deserialize<'de> for Metadata<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Room for every field of `ObjectMeta`.
        deserializer.deserialize_map(Self { members: Vec::with_capacity(16), managed_fields: None })
    }
}

impl<'de> Visitor<'de> for Metadata<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object's metadata")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<&RawValue>()? {
            match name.get() {
                "\"managedFields\"" => self.managed_fields = Some(map.next_value()?),
                name => self.members.push((name, map.next_value::<&RawValue>()?.get())),
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compact(sent: &str) -> Compact {
        serde_json::from_str::<Scanned<'_>>(sent).unwrap().json
    }

    #[test]
    fn puts_the_metadata_first_and_drops_managed_fields() {
        let object = compact(r#"{"a":1, "metadata":{"b":"{","managedFields":[],"c":3}}"#);
        assert_eq!(object.whole(), r#"{"metadata":{"b":"{","c":3},"a":1}"#);
        assert_eq!(object.metadata(), r#"{"b":"{","c":3}"#);
        assert_eq!(compact(r#"{"metadata":null,"code":410}"#).whole(), r#"{"metadata":{},"code":410}"#);
    }

    #[test]
    fn the_body_is_the_same_with_and_without_the_name_of_the_type() {
        let object =
            compact(r#"{"apiVersion":"v1","a":{"kind":1},"kind":"A","metadata":{},"b":2,"status":3}"#);
        assert_eq!(object.body(), r#","a":{"kind":1},"b":2"#);
        assert_eq!(object.body(), compact(r#"{"metadata":{},"a":{"kind":1},"b":2}"#).body());
        assert_eq!(
            object.whole(),
            r#"{"metadata":{},"status":3,"apiVersion":"v1","kind":"A","a":{"kind":1},"b":2}"#
        );
    }

    #[test]
    fn text_that_is_cut_in_mid_character_has_ended_early_and_other_bytes_are_refused() {
        let problem = |json| scan::<Scanned<'_>>(json).err().map(|error| error.is_eof());
        let whole = r#"{"a":"é"}"#.as_bytes();
        assert_eq!([whole, &whole[..7], b"{\"a\":\"\xff\"}"].map(problem), [None, Some(true), Some(false)]);
    }

    #[test]
    fn finds_finalizers_and_status_only_on_their_own_level() {
        let object = compact(r#"{"status":{"a":1},"metadata":{"finalizers":["f"]}}"#);
        assert_eq!((object.finalizers(), object.status()), (Some(r#"["f"]"#), Some(r#"{"a":1}"#)));
        assert_eq!(object.with_status("2"), r#"{"metadata":{"finalizers":["f"]},"status":2}"#);
        let object = compact(r#"{"finalizers":["f"],"metadata":{"status":1}}"#);
        assert_eq!((object.finalizers(), object.status()), (None, None));
    }
}
