//! Fails each step of each kind of change, and looks at what a restart then finds.

use std::io;
use std::ops::Range;

use arrow_array::{Int64Array, RecordBatch};

use super::*;
use crate::dataset::Block;
use crate::progress::unseen;

/// The steps taken so far, and which of them fail.
#[derive(Debug, Default)]
pub struct Script {
    steps: Vec<(&'static str, PathBuf)>,
    failing: Range<usize>,
}

impl Script {
    pub fn next(&mut self, doing: &'static str, path: &Path) -> io::Result<()> {
        self.steps.push((doing, path.to_owned()));
        if self.failing.contains(&(self.steps.len() - 1)) { Err(io::Error::other("injected")) } else { Ok(()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Create,
    Append,
    Replace,
    Drop,
}

const CHANGES: [Change; 4] = [Change::Create, Change::Append, Change::Replace, Change::Drop];

fn write(store: &DataDir, value: i64, appends: bool) -> Result<()> {
    let batch = RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(vec![value])) as _)]).unwrap();
    let mut staging = store.stage(batch.schema(), &Budget::new(1 << 20))?;
    staging.write(&Block::from(&batch))?;
    store.commit("d", staging.finish()?, Id::random()?, appends)
}

/// The dataset's values after a restart, which must find no damage and leave no litter.
fn restart(root: &Path) -> (DataDir, Vec<i64>) {
    let store = DataDir::open(root).unwrap();
    let recovered = store.recover(&Budget::new(1 << 20), &unseen()).unwrap();
    let recovered: Vec<_> = recovered.into_iter().map(|stored| stored.outcome.unwrap()).collect();
    let files = walkdir::WalkDir::new(root).into_iter().flatten().filter(|entry| entry.path().is_file()).count();
    assert_eq!(files, 2 + recovered.iter().map(|dataset| 2 + dataset.versions.len()).sum::<usize>());
    let blocks = recovered.iter().flat_map(|dataset| dataset.table.blocks());
    let values = blocks.flat_map(|block| block.columns()[0].buffer::<i64>(0).to_vec()).collect();
    (store, values)
}

impl Change {
    /// A store ready for this change, with the values before and after it.
    fn prepare(self, root: &Path, failing: Range<usize>) -> (DataDir, Vec<i64>, Vec<i64>) {
        let (store, _) = restart(root);
        if self != Self::Create {
            write(&store, 1, false).unwrap();
        }
        *lock(&store.disk.script) = Script { steps: Vec::new(), failing };
        match self {
            Self::Create => (store, vec![], vec![2]),
            Self::Append => (store, vec![1], vec![1, 2]),
            Self::Replace => (store, vec![1], vec![2]),
            Self::Drop => (store, vec![1], vec![]),
        }
    }

    fn make(self, store: &DataDir) -> Result<()> {
        if self == Self::Drop { store.remove("d") } else { write(store, 2, self == Self::Append) }
    }

    fn steps(self) -> Vec<(&'static str, PathBuf)> {
        let root = tempfile::tempdir().unwrap();
        let (store, ..) = self.prepare(root.path(), 0..0);
        self.make(&store).unwrap();
        std::mem::take(&mut lock(&store.disk.script).steps)
    }
}

#[test]
fn a_change_that_fails_at_any_one_step_changes_nothing() {
    for change in CHANGES {
        for (step, (doing, _)) in change.steps().into_iter().enumerate() {
            let root = tempfile::tempdir().unwrap();
            let (store, before, after) = change.prepare(root.path(), step..step + 1);
            let outcome = change.make(&store);
            assert_eq!(outcome.is_ok(), doing == "remove", "{change:?} at {step}");
            drop(store);
            assert_eq!(restart(root.path()).1, if outcome.is_ok() { after } else { before }, "{change:?} at {step}");
        }
    }
}

#[test]
fn a_disk_that_dies_at_any_step_leaves_the_old_state_or_the_new() {
    for change in CHANGES {
        for step in 0..change.steps().len() {
            let root = tempfile::tempdir().unwrap();
            let (store, before, after) = change.prepare(root.path(), step..usize::MAX);
            let outcome = change.make(&store);
            drop(store);
            let found = restart(root.path()).1;
            assert!(found == after || (outcome.is_err() && found == before), "{change:?} at {step}: {found:?}");
        }
    }
}

#[test]
fn an_append_after_one_that_could_not_be_undone_is_safe_at_any_step() {
    let steps = Change::Append.steps().len();
    for (first, second) in (0..steps).flat_map(|first| (0..2 * steps).map(move |second| (first, second))) {
        let root = tempfile::tempdir().unwrap();
        let (store, ..) = Change::Append.prepare(root.path(), first..usize::MAX);
        let mut expected = if Change::Append.make(&store).is_ok() { vec![1, 2] } else { vec![1] };
        *lock(&store.disk.script) = Script { steps: Vec::new(), failing: second..usize::MAX };
        let outcome = write(&store, 3, true);
        drop(store);
        let found = restart(root.path()).1;
        expected.push(3);
        assert!(found == expected || (outcome.is_err() && found.starts_with(&[1])), "{first}, {second}: {found:?}");
    }
}

/// What a power cut keeps is what was synced. So all that a commit refers to must be synced before
/// the rename that makes it, and that rename before the change returns.
#[test]
fn everything_is_synced_before_it_is_relied_on() {
    for change in CHANGES {
        let mut unsynced = HashSet::new();
        for (doing, path) in change.steps() {
            let parent = path.parent().unwrap().to_owned();
            let is_commit = path.ends_with(MANIFEST_FILE) || parent.ends_with(DATASETS);
            match doing {
                "write" => _ = unsynced.insert(path),
                "sync" => _ = unsynced.remove(&path),
                "rename to" => {
                    assert!(!is_commit || unsynced.is_empty(), "{change:?} commits before {unsynced:?} is synced");
                    unsynced.insert(parent);
                }
                "remove" => assert!(unsynced.is_empty(), "{change:?} removes before {unsynced:?} is synced"),
                _ => {}
            }
        }
        assert!(unsynced.is_empty(), "{change:?} returns before {unsynced:?} is synced");
    }
}
