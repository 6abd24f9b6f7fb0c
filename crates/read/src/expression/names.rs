//! Resolves the names in an expression to columns and to members of structs.
//!
//! A name matches exactly, or else in any letter case. A name that matches several is refused.

use std::sync::OnceLock;

use arrow_schema::{DataType, Fields};
use foldhash::HashMap;
use slicewire_core::json_column::is_text_field;
use slicewire_protocol::error::{Error, Result, Tag, invalid, listed, quoted, refuse};

/// The columns of a table or the members of a struct. There may be thousands, and an expression may
/// name them all, so they are found by a map.
pub(super) struct NamedFields {
    pub fields: Fields,
    positions_by_lower_name: HashMap<String, Vec<usize>>,
    /// The members of each field that is a struct, once one of them has been named.
    members: Vec<OnceLock<Box<NamedFields>>>,
}

impl NamedFields {
    pub fn new(fields: &Fields) -> Self {
        let mut positions_by_lower_name = HashMap::<_, Vec<_>>::default();
        for (position, field) in fields.iter().enumerate() {
            let entry = positions_by_lower_name.entry(field.name().to_lowercase());
            entry.or_default().push(position);
        }
        Self {
            fields: fields.clone(),
            positions_by_lower_name,
            members: fields.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    /// Returns the position of the first name among the fields, of the second among that field's
    /// members, and so on.
    ///
    /// The result ends early at a field of JSON text, whose members are known only from its rows.
    pub fn resolve(&self, names: &[String]) -> Result<Vec<usize>> {
        let mut level = self;
        let mut positions = Vec::new();
        for (depth, name) in names.iter().enumerate() {
            let Some(position) = level.find(name)? else {
                return Err(not_found(&level.fields, names, depth));
            };
            positions.push(position);
            let field = &level.fields[position];
            if let DataType::Struct(members) = field.data_type() {
                level = level.members[position].get_or_init(|| Box::new(Self::new(members)));
            } else if is_text_field(field) {
                break;
            } else if let Some(member) = names.get(depth + 1) {
                refuse!(
                    "{} is not a struct, so it has no member {}",
                    quoted(name),
                    quoted(member)
                );
            }
        }
        Ok(positions)
    }

    fn find(&self, name: &str) -> Result<Option<usize>> {
        let Some(in_any_case) = self.positions_by_lower_name.get(&name.to_lowercase()) else {
            return Ok(None);
        };
        let name_at = |&position: &usize| self.fields[position].name();
        let mut exact = in_any_case.clone();
        exact.retain(|position| name_at(position) == name);
        let matches = if exact.is_empty() {
            in_any_case
        } else {
            &exact
        };
        if matches.len() > 1 {
            return Err(ambiguous(name, matches.iter().map(name_at)));
        }
        Ok(matches.first().copied())
    }
}

/// Returns the error for a `name` that matches all of `candidates` equally well.
pub(super) fn ambiguous<'a>(name: &str, candidates: impl Iterator<Item = &'a String>) -> Error {
    invalid(format_args!(
        "the name {} is ambiguous: it may mean {}",
        quoted(name),
        listed(candidates)
    ))
}

/// Returns the error for `names[depth]`, which is not among `fields`.
fn not_found(fields: &Fields, names: &[String], depth: usize) -> Error {
    let noun = if depth == 0 { "column" } else { "member" };
    let error = Tag::NotFound.error(format_args!(
        "there is no {noun} {}; the {noun}s are {}",
        quoted(&names[depth]),
        listed(fields.iter().map(|field| field.name()))
    ));
    if depth > 0 {
        error
    } else if names.len() == 1 {
        error.with_advice("a string goes in single quotes")
    } else {
        error.with_advice("a name with dots goes in double quotes")
    }
}
