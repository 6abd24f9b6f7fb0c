//! The type that holds all the values which JSON has in one place, and changes none of them.

use arrow_schema::{DataType, Field, Fields};
use foldhash::HashMap;
use serde_json::Value;

use crate::error::{Result, quoted, refuse};

const MAX_DEPTH: usize = 32;
/// More keys than this are data, such as identifiers, and each would be a column of nulls.
const MAX_KEYS: usize = 10_000;
const MAX_EXACT_INTEGER: u64 = 1 << 53;

// What a place's numbers have among them.
const FRACTION: u8 = 1;
const NEGATIVE: u8 = 1 << 1;
const NO_FLOAT: u8 = 1 << 2;
const NO_INT64: u8 = 1 << 3;

#[derive(Debug, Clone, Default)]
pub enum Kind {
    #[default]
    Null,
    Bool,
    Number(u8),
    Text,
    List(Box<Kind>),
    /// The members in the order in which they first came, and each one's place by its name.
    Object(Vec<(String, Kind)>, HashMap<String, usize>),
}

impl Kind {
    /// Of a value, without what is in it.
    fn outer(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::String(_) => Self::Text,
            Value::Array(_) => Self::List(Box::default()),
            Value::Object(_) => Self::Object(Vec::new(), HashMap::default()),
            Value::Number(number) => Self::Number(number.as_i128().map_or(FRACTION, |whole| {
                let traits = [
                    (whole < 0, NEGATIVE),
                    (whole.unsigned_abs() > MAX_EXACT_INTEGER.into(), NO_FLOAT),
                    (whole > i64::MAX.into(), NO_INT64),
                ];
                traits.into_iter().filter(|(holds, _)| *holds).map(|(_, bit)| bit).sum()
            })),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a bool",
            Self::Number(_) => "a number",
            Self::Text => "a string",
            Self::List(_) => "a list",
            Self::Object(..) => "an object",
        }
    }

    fn member(&mut self, key: &str) -> Result<&mut Self> {
        let Self::Object(members, places) = self else {
            refuse!("it is an object here, and {} elsewhere", self.name())
        };
        let at = places.get(key).copied().unwrap_or(members.len());
        if at == members.len() {
            if at == MAX_KEYS {
                refuse!("it has more than {MAX_KEYS} different keys; write such a map as a list of pairs");
            }
            places.insert(key.to_owned(), at);
            members.push((key.to_owned(), Self::Null));
        }
        Ok(&mut members[at].1)
    }

    pub fn add(&mut self, value: &Value, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            refuse!("it is nested more than {MAX_DEPTH} deep");
        }
        match (&mut *self, value) {
            (Self::List(item), Value::Array(items)) => items.iter().try_for_each(|one| item.add(one, depth + 1)),
            (Self::Object(..), Value::Object(members)) => members
                .iter()
                .try_for_each(|(key, one)| self.member(key)?.add(one, depth + 1).map_err(|it| it.context(quoted(key)))),
            (Self::Null, Value::Array(_) | Value::Object(_)) => {
                *self = Self::outer(value);
                self.add(value, depth)
            }
            _ => self.join(Self::outer(value)),
        }
    }

    pub fn join(&mut self, other: Self) -> Result<()> {
        match (&mut *self, other) {
            (_, Self::Null) | (Self::Bool, Self::Bool) | (Self::Text, Self::Text) => {}
            (Self::Null, other) => *self = other,
            (Self::Number(ours), Self::Number(theirs)) => {
                *ours |= theirs;
                if [FRACTION | NO_FLOAT, NEGATIVE | NO_INT64].iter().any(|both| *ours & both == *both) {
                    refuse!("no one type holds all its numbers exactly; write the large integers as strings");
                }
            }
            (Self::List(ours), Self::List(theirs)) => ours.join(*theirs)?,
            (Self::Object(..), Self::Object(members, _)) => {
                for (key, kind) in members {
                    self.member(&key)?.join(kind).map_err(|error| error.context(quoted(&key)))?;
                }
            }
            (ours, theirs) => refuse!("it is {} here, and {} elsewhere", theirs.name(), ours.name()),
        }
        Ok(())
    }

    pub fn fields(&self) -> Fields {
        let Self::Object(members, _) = self else { return Fields::empty() };
        members.iter().map(|(key, kind)| Field::new(key, kind.data_type(), true)).collect()
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Number(traits) if traits & FRACTION != 0 => DataType::Float64,
            Self::Number(traits) if traits & NO_INT64 != 0 => DataType::UInt64,
            Self::Number(_) => DataType::Int64,
            Self::Text => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(..) => DataType::Struct(self.fields()),
        }
    }
}
