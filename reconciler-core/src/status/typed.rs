//! The status of a typed object, without the cost of serializing its spec.

use serde::{
    Deserialize, Serialize, Serializer,
    ser::{Error as _, Impossible, SerializeMap, SerializeStruct},
};
use serde_json::{Error, Result, Value, value::RawValue};

use crate::api::merge::drop_nulls;

/// A status as its Rust type writes it. It stays text, because most passes only find that it is the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TypedStatus(Option<String>);

impl TypedStatus {
    pub(crate) fn of(object: &impl Serialize) -> Result<Self> {
        object.serialize(Picker::default()).or_else(|_| Self::cut_from_whole(object))
    }

    /// `Null` if there is none.
    pub(crate) fn to_value(&self) -> Result<Value> {
        // Through text, because a tree that is made directly has the `f32` 0.1 as 0.10000000149.
        let mut status = self.0.as_deref().map_or(Ok(Value::Null), serde_json::from_str)?;
        drop_nulls(&mut status);
        Ok(status)
    }

    fn cut_from_whole(object: &impl Serialize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            status: Option<&'a RawValue>,
        }
        let whole = serde_json::to_string(object)?;
        let Object { status } = serde_json::from_str(&whole)?;
        Ok(Self(status.map(|status| status.get().to_owned())))
    }
}

/// Serializes the member `status` of a struct or a map and skips the others. It refuses all other shapes.
#[derive(Default)]
struct Picker {
    picked: TypedStatus,
    is_at_status: bool,
}

impl Picker {
    fn offer(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.is_at_status {
            self.picked.0 = Some(serde_json::to_string(value)?);
        }
        Ok(())
    }
}

impl SerializeStruct for Picker {
    type Ok = TypedStatus;
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.is_at_status = name == "status";
        self.offer(value)
    }

    fn end(self) -> Result<TypedStatus> {
        Ok(self.picked)
    }
}

impl SerializeMap for Picker {
    type Ok = TypedStatus;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, name: &T) -> Result<()> {
        self.is_at_status = serde_json::to_value(name)? == "status";
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.offer(value)
    }

    fn end(self) -> Result<TypedStatus> {
        Ok(self.picked)
    }
}

type Refused = Impossible<TypedStatus, Error>;

fn refusal() -> Error {
    Error::custom("neither a struct nor a map")
}

macro_rules! refuse {
    ($($method:ident $(<$value:ident>)? ($($argument:ty),*) -> $output:ty;)*) => {$(
        fn $method $(<$value: Serialize + ?Sized>)? (self, $(_: $argument),*) -> Result<$output> {
            Err(refusal())
        }
    )*};
}

impl Serializer for Picker {
    type Ok = TypedStatus;
    type Error = Error;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeSeq = Refused;
    type SerializeTuple = Refused;
    type SerializeTupleStruct = Refused;
    type SerializeTupleVariant = Refused;
    type SerializeStructVariant = Refused;

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Self> {
        // A `RawValue` poses as a struct with such a name.
        if name.starts_with('$') { Err(refusal()) } else { Ok(self) }
    }

    refuse! {
        serialize_bool(bool) -> TypedStatus;
        serialize_i8(i8) -> TypedStatus;
        serialize_i16(i16) -> TypedStatus;
        serialize_i32(i32) -> TypedStatus;
        serialize_i64(i64) -> TypedStatus;
        serialize_u8(u8) -> TypedStatus;
        serialize_u16(u16) -> TypedStatus;
        serialize_u32(u32) -> TypedStatus;
        serialize_u64(u64) -> TypedStatus;
        serialize_f32(f32) -> TypedStatus;
        serialize_f64(f64) -> TypedStatus;
        serialize_char(char) -> TypedStatus;
        serialize_str(&str) -> TypedStatus;
        serialize_bytes(&[u8]) -> TypedStatus;
        serialize_none() -> TypedStatus;
        serialize_some<T>(&T) -> TypedStatus;
        serialize_unit() -> TypedStatus;
        serialize_unit_struct(&'static str) -> TypedStatus;
        serialize_unit_variant(&'static str, u32, &'static str) -> TypedStatus;
        serialize_newtype_struct<T>(&'static str, &T) -> TypedStatus;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> TypedStatus;
        serialize_seq(Option<usize>) -> Refused;
        serialize_tuple(usize) -> Refused;
        serialize_tuple_struct(&'static str, usize) -> Refused;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Refused;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Refused;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[derive(Serialize)]
    struct Object<Spec, Status> {
        spec: Spec,
        status: Status,
    }

    /// JSON cannot have it, since its keys are no strings.
    fn unwritable() -> BTreeMap<(), u8> {
        [((), 1)].into()
    }

    fn status_of(object: &impl Serialize) -> Value {
        TypedStatus::of(object).unwrap().to_value().unwrap()
    }

    #[test]
    fn finds_the_status_whatever_shape_the_object_has() {
        #[derive(Serialize)]
        struct Newtype<T>(T);
        #[derive(Serialize)]
        struct Flattened<T> {
            #[serde(flatten)]
            inner: T,
        }
        let object = Object { spec: json!({"status": "no"}), status: json!({"id": 1, "unset": null}) };
        let found = [
            status_of(&object),
            status_of(&json!(object)),
            status_of(&Newtype(&object)),
            status_of(&Flattened { inner: &object }),
            status_of(&serde_json::value::to_raw_value(&object).unwrap()),
        ];
        assert_eq!(found.to_vec(), vec![json!({"id": 1}); 5]);
        assert_eq!(status_of(&json!({"spec": {"status": "no"}})), Value::Null);
    }

    #[test]
    fn only_the_status_is_serialized() {
        assert_eq!(status_of(&Object { spec: unwritable(), status: 1 }), json!(1));
        let error = TypedStatus::of(&Object { spec: 1, status: unwritable() }).unwrap_err();
        assert!(error.to_string().contains("key must be a string"), "{error}");
    }

    #[test]
    fn a_short_float_is_not_widened() {
        assert_eq!(status_of(&Object { spec: (), status: 0.1f32 }), json!(0.1));
    }
}
