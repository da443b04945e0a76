//! Normalizes what tenants and the CLI write into JSON that derived `Deserialize` types can read.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Fields inside which a blank has a meaning, as in `emptyDir: {}`.
const VERBATIM_FIELDS: [&str; 4] = ["podspec", "container", "annotations", "inputSchema"];
/// Fields that enable a feature by being present, even as `{}`.
const PRESENCE_FLAGS: [&str; 3] = ["streaming", "tool", "versioning"];

/// Removes every `null`, `""`, `{}` and `[]` below `value`, so that they read as absent.
pub(crate) fn remove_blanks(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            if !VERBATIM_FIELDS.contains(&key.as_str()) {
                remove_blanks(field);
            }
            !is_blank(field) || (field.is_object() && PRESENCE_FLAGS.contains(&key.as_str()))
        }),
        Value::Array(items) => items.retain_mut(|item| {
            remove_blanks(item);
            !is_blank(item)
        }),
        _ => {}
    }
}

pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Drops an optional value that equals its default.
pub(crate) fn drop_if_default<T: Default + PartialEq>(part: &mut Option<Box<T>>) {
    part.take_if(|part| **part == T::default());
}

/// Reads any JSON, with `null` in place of what is nested too deeply.
///
/// The API server stores unknown fields of far greater depth than the 128 levels at which
/// `serde_json` gives up, and giving up would fail the whole list that holds the object.
#[derive(Clone, Copy)]
pub(crate) struct DepthLimited {
    levels_left: u8,
}

impl DepthLimited {
    pub(crate) const DOCUMENT: Self = Self { levels_left: 48 };
}

impl<'de> DeserializeSeed<'de> for DepthLimited {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.levels_left.checked_sub(1) {
            Some(levels_left) => deserializer.deserialize_any(Self { levels_left }),
            None => deserializer.deserialize_ignored_any(IgnoredAny).map(|_| Value::Null),
        }
    }
}

impl<'de> Visitor<'de> for DepthLimited {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key()? {
            fields.insert(key, map.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}
