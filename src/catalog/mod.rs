//! Names, and the state that each now stands for.

mod describe;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use describe::Description;

use crate::dataset::{Dataset, check_name};
use crate::error::{Result, Tag, listed, quoted, refuse};
use crate::slice::{Plan, Ticket};
use crate::sync::lock;

#[derive(Debug, Default)]
pub struct Catalog {
    datasets: Mutex<BTreeMap<String, Arc<Dataset>>>,
}

impl Catalog {
    pub fn add_source(&self, dataset: Dataset) -> Result<()> {
        let mut datasets = lock(&self.datasets);
        if datasets.contains_key(&dataset.name) {
            refuse!("two datasets are named {}; give one another name with NAME=PATH", quoted(&dataset.name));
        }
        datasets.insert(dataset.name.clone(), Arc::new(dataset));
        Ok(())
    }

    pub fn len(&self) -> usize {
        lock(&self.datasets).len()
    }

    /// The datasets whose names begin with `prefix`, in order of name.
    pub fn list(&self, prefix: &[u8]) -> Vec<Arc<Dataset>> {
        lock(&self.datasets).values().filter(|dataset| dataset.name.as_bytes().starts_with(prefix)).cloned().collect()
    }

    /// The given version of a dataset, or its current one.
    pub fn get(&self, name: &str, version: Option<&str>) -> Result<Arc<Dataset>> {
        check_name(name)?;
        let datasets = lock(&self.datasets);
        match (datasets.get(name), version) {
            (Some(current), None) => Ok(current.clone()),
            (Some(current), Some(version)) if current.version == version => Ok(current.clone()),
            (current, Some(version)) => Err(Tag::StaleVersion.error(format_args!(
                "version {} of {} cannot be served; {}",
                quoted(version),
                quoted(name),
                current.map_or("the dataset is gone".to_owned(), |current| {
                    format!("the current one is {}: start again on that", quoted(&current.version))
                }),
            ))),
            (None, None) => Err(Tag::NotFound.error(format_args!(
                "there is no dataset {}; the datasets are {}",
                quoted(name),
                listed(datasets.keys())
            ))),
        }
    }

    pub fn plan(&self, ticket: Ticket) -> Result<Plan> {
        ticket.check()?;
        Plan::new(self.get(&ticket.dataset, ticket.version.as_deref())?, ticket)
    }
}
