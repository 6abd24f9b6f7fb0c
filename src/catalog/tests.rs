//! Tests of the catalog without a server or a data directory, mostly against a plain model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{Array, Int64Array};
use arrow_schema::{DataType, Field, Schema};
use proptest::prelude::*;
use slicewire_core::dataset::{Block, Dataset, Id, Table};
use slicewire_core::segment::{Arena, Budget};
use slicewire_protocol::error::{Result, Tag};
use slicewire_protocol::responses::{Provenance, SourceChanges};
use slicewire_protocol::upload::WriteMode;
use slicewire_sources::SourceDataset;

use super::holds::EndedHolds;
use super::{Catalog, HoldStrength, NewRows, WriteRequest};
use crate::access::Caller;

/// One name is a prefix of the other, so that their holds are neighbours.
const NAMES: [&str; 2] = ["a", "a/b"];
const LONGER_THAN_ANY_TEST: Duration = Duration::from_secs(86_400);

fn new_catalog() -> Catalog {
    Catalog::new(&Budget::new(64 << 20))
}

fn table_of(values: &[i64]) -> Table {
    let schema = Schema::new(vec![Field::new("x", DataType::Int64, false)]);
    let column = Int64Array::from(values.to_vec()).into_data();
    Table::new(schema.into(), [Block::new(values.len(), [column])]).unwrap()
}

/// Returns the version that the write makes.
fn commit(
    catalog: &Catalog,
    name: &str,
    mode: WriteMode,
    if_version: Option<String>,
    values: &[i64],
) -> Result<String> {
    let write = WriteRequest {
        caller: Caller::server(),
        dataset: name.to_owned(),
        mode,
        if_version,
    };
    let new = NewRows {
        table: table_of(values),
        origin: Provenance::Upload,
        arena: Arena::new(&catalog.budget),
        inherited_scopes: Vec::new(),
        is_view: false,
        viewed: Vec::new(),
    };
    Ok(catalog.commit(&write, new, None)?.version)
}

fn read(catalog: &Catalog, name: &str, version: Option<&str>) -> Result<Vec<i64>, Tag> {
    let found = catalog.get(&Caller::server(), name, version);
    let dataset = found.map_err(|error| error.kind())?;
    let mut values = Vec::new();
    for block in dataset.loaded_chunks().unwrap().blocks_of(0..dataset.rows) {
        values.extend(Int64Array::from(block.columns()[0].clone()).values());
    }
    Ok(values)
}

fn hold(
    catalog: &Catalog,
    name: &str,
    version: Option<&str>,
    strength: HoldStrength,
) -> Result<String> {
    catalog.hold(
        &Caller::server(),
        name,
        version,
        LONGER_THAN_ANY_TEST,
        strength,
    )
}

/// Something that a client does to one name. An `Index` picks one of the versions that it has ever
/// had.
#[derive(Debug, Clone)]
enum Step {
    Write {
        mode: WriteMode,
        if_version: Option<prop::sample::Index>,
        values: Vec<i64>,
    },
    Drop(EndedHolds),
    Hold(prop::sample::Index, HoldStrength),
}

fn any_step() -> impl Strategy<Value = Step> {
    let modes = vec![
        WriteMode::Create,
        WriteMode::Append,
        WriteMode::Append,
        WriteMode::Replace,
    ];
    let write = (
        prop::sample::select(modes),
        prop::option::weighted(0.2, any::<prop::sample::Index>()),
        prop::collection::vec(any::<i64>(), 0..4),
    );
    let strength = prop::sample::select(vec![HoldStrength::Weak, HoldStrength::Firm]);
    let hold = (any::<prop::sample::Index>(), strength);
    prop_oneof![
        5 => write.prop_map(|(mode, if_version, values)| Step::Write { mode, if_version, values }),
        1 => prop::sample::select(vec![EndedHolds::Weak, EndedHolds::All]).prop_map(Step::Drop),
        2 => hold.prop_map(|(index, strength)| Step::Hold(index, strength)),
    ]
}

/// What one name should serve, with a full copy of the rows for each version.
#[derive(Default)]
struct Model {
    /// Every version that the name has had, oldest first.
    history: Vec<(String, Vec<i64>)>,
    /// The versions since the last create or replace. It is empty while the name does not exist.
    lineage: Vec<String>,
    holds: BTreeMap<String, HoldStrength>,
}

impl Model {
    fn pick_version(&self, index: prop::sample::Index) -> String {
        if self.history.is_empty() {
            return "unknown".to_owned();
        }
        index.get(&self.history).0.clone()
    }

    fn read(&self, version: Option<&str>) -> Result<Vec<i64>, Tag> {
        let version = match version {
            Some(version) => version.to_owned(),
            None => self.lineage.last().ok_or(Tag::NotFound)?.clone(),
        };
        if !self.lineage.contains(&version) && !self.holds.contains_key(&version) {
            return Err(Tag::StaleVersion);
        }
        let (_, values) = self.history.iter().find(|(id, _)| *id == version).unwrap();
        Ok(values.clone())
    }

    fn check_write(&self, mode: WriteMode, if_version: Option<&String>) -> Result<(), Tag> {
        let current = self.lineage.last();
        match mode {
            _ if if_version.is_some() && if_version != current => Err(Tag::StaleVersion),
            WriteMode::Create if current.is_some() => Err(Tag::AlreadyExists),
            WriteMode::Append if current.is_none() => Err(Tag::NotFound),
            _ => Ok(()),
        }
    }

    fn commit(&mut self, mode: WriteMode, version: String, mut values: Vec<i64>) {
        if mode == WriteMode::Append {
            values.splice(0..0, self.read(None).unwrap());
        } else {
            self.lineage.clear();
        }
        self.lineage.push(version.clone());
        self.history.push((version, values));
    }

    /// Takes a step in both the catalog and the model, and compares their answers.
    fn step(&mut self, catalog: &Catalog, name: &str, step: Step) {
        match step {
            Step::Write {
                mode,
                if_version,
                values,
            } => {
                let if_version = if_version.map(|index| self.pick_version(index));
                let expected = self.check_write(mode, if_version.as_ref());
                match commit(catalog, name, mode, if_version, &values) {
                    Ok(version) => {
                        assert_eq!(expected, Ok(()));
                        self.commit(mode, version, values);
                    }
                    Err(error) => assert_eq!(expected, Err(error.kind())),
                }
            }
            Step::Drop(ended) => {
                let is_forced = ended == EndedHolds::All;
                let has_effect = !self.lineage.is_empty() || (is_forced && !self.holds.is_empty());
                let outcome = catalog.drop_dataset(&Caller::server(), name.to_owned(), None, ended);
                assert_eq!(outcome.is_ok(), has_effect);
                self.lineage.clear();
                self.holds
                    .retain(|_, strength| !is_forced && *strength == HoldStrength::Firm);
            }
            Step::Hold(index, strength) => {
                let version = self.pick_version(index);
                let outcome = hold(catalog, name, Some(&version), strength);
                assert_eq!(outcome.is_ok(), self.read(Some(&version)).is_ok());
                if outcome.is_ok() && self.holds.get(&version) != Some(&HoldStrength::Firm) {
                    self.holds.insert(version, strength);
                }
            }
        }
    }

    fn assert_matches(&self, catalog: &Catalog, name: &str) {
        assert_eq!(read(catalog, name, None), self.read(None));
        for (version, _) in &self.history {
            assert_eq!(read(catalog, name, Some(version)), self.read(Some(version)));
        }
    }
}

proptest! {
    #![proptest_config(slicewire_testing::seeded(64))]

    #[test]
    fn writes_drops_and_holds_serve_what_a_plain_model_does(
        steps in prop::collection::vec((0..NAMES.len(), any_step()), 1..60),
    ) {
        let catalog = new_catalog();
        let mut models = NAMES.map(|_| Model::default());
        for (name_index, step) in steps {
            models[name_index].step(&catalog, NAMES[name_index], step);
            for (model, name) in models.iter().zip(NAMES) {
                model.assert_matches(&catalog, name);
            }
            let existing = models.iter().filter(|model| !model.lineage.is_empty());
            prop_assert_eq!(catalog.count(&Caller::server()), existing.count());
        }
        for name in NAMES {
            _ = catalog.drop_dataset(&Caller::server(), name.to_owned(), None, EndedHolds::All);
        }
        prop_assert!(catalog.holds.retired_versions().is_empty());
    }
}

#[test]
fn every_version_survives_the_merging_of_small_appends() {
    let catalog = new_catalog();
    let mut versions = vec![commit(&catalog, "a", WriteMode::Create, None, &[0]).unwrap()];
    let mut readers = Vec::new();
    for value in 1..200 {
        // A reader keeps a list of chunks from being recycled, so both ways to append are taken.
        if value % 7 == 0 {
            readers.push(catalog.get(&Caller::server(), "a", None).unwrap());
        }
        versions.push(commit(&catalog, "a", WriteMode::Append, None, &[value]).unwrap());
    }
    for (last_value, version) in (0..).zip(&versions) {
        let expected = (0..=last_value).collect();
        assert_eq!(read(&catalog, "a", Some(version)), Ok(expected));
    }
}

#[test]
fn only_a_write_evicts_a_weak_hold_and_only_one_that_is_not_being_read() {
    let catalog = new_catalog();
    let mut versions = Vec::new();
    for strength in [HoldStrength::Firm, HoldStrength::Weak, HoldStrength::Weak] {
        versions.push(commit(&catalog, "a", WriteMode::Replace, None, &[1]).unwrap());
        hold(&catalog, "a", None, strength).unwrap();
    }
    commit(&catalog, "a", WriteMode::Replace, None, &[2]).unwrap();
    let _reader = catalog.get(&Caller::server(), "a", Some(&versions[1]));
    let _other_data = catalog.budget.reserve(1 << 20).unwrap();
    let readable_after_shortage = || -> Vec<bool> {
        let all_room = catalog.budget.room_for_data();
        assert!(catalog.budget.reserve(all_room).is_err());
        let is_readable = |version: &String| read(&catalog, "a", Some(version)).is_ok();
        versions.iter().map(is_readable).collect()
    };

    assert_eq!(readable_after_shortage(), [true, true, true]);
    let _write = catalog.holds.allow_eviction();
    assert_eq!(readable_after_shortage(), [true, true, false]);
}

/// Makes a source's dataset that has had the version `Id(n)` with its first `n` rows.
fn source_dataset(catalog: &Catalog, name: &str, values: &[i64]) -> SourceDataset {
    let version = Id(values.len() as u128).to_string();
    let chunks = table_of(values).into_chunks(&catalog.budget);
    SourceDataset {
        dataset: Dataset::new(name.to_owned(), version, chunks),
        prefix_versions: (1..values.len()).map(|n| (Id(n as u128), n)).collect(),
    }
}

#[test]
fn a_source_that_has_grown_keeps_its_indexes_and_its_earlier_version() {
    let catalog = new_catalog();
    let mut changes = SourceChanges::default();
    let first = ["a", "b"].map(|name| source_dataset(&catalog, name, &[5]));
    catalog
        .replace_source(&[], first.into(), &mut changes)
        .unwrap();
    let before = catalog.get(&Caller::server(), "a", None).unwrap();

    let mut changes = SourceChanges::default();
    let second = ["a", "c"].map(|name| source_dataset(&catalog, name, &[5, 6]));
    let names = ["a", "b"].map(String::from);
    catalog
        .replace_source(&names, second.into(), &mut changes)
        .unwrap();

    let names = [changes.changed, changes.removed, changes.added];
    assert_eq!(names, [["a"], ["b"], ["c"]]);
    assert_eq!(read(&catalog, "a", Some(&before.version)), Ok(vec![5]));
    let after = catalog.get(&Caller::server(), "a", None).unwrap();
    assert!(Arc::ptr_eq(&before.indexes, &after.indexes));
    let refusal = commit(&catalog, "a", WriteMode::Append, None, &[7]).unwrap_err();
    assert_eq!(refusal.kind(), Tag::ReadOnly);
}

#[test]
fn a_source_with_one_taken_name_changes_nothing() {
    let catalog = new_catalog();
    commit(&catalog, "b", WriteMode::Create, None, &[1]).unwrap();
    for names in [["a", "b"], ["a", "a"]] {
        let datasets = names.map(|name| source_dataset(&catalog, name, &[5]));
        let outcome = catalog.replace_source(&[], datasets.into(), &mut SourceChanges::default());
        assert!(outcome.is_err());
        assert_eq!(read(&catalog, "a", None), Err(Tag::NotFound));
        assert_eq!(read(&catalog, "b", None), Ok(vec![1]));
    }
}

#[test]
fn a_listing_takes_only_the_datasets_with_its_prefix() {
    let catalog = new_catalog();
    for name in ["a", "b", "b/1", "b/2", "b0", "c/1"] {
        commit(&catalog, name, WriteMode::Create, None, &[1]).unwrap();
    }
    let count = |prefix| catalog.list(&Caller::server(), prefix).len();
    assert_eq!(["", "b", "b/", "b/1", "d"].map(count), [6, 4, 2, 1, 0]);
}
