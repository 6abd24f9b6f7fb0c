//! `DoAction` and `ListActions`.

use arrow_flight::{Action, ActionType, Empty};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::Caller;
use crate::catalog::{Derive, Description};
use crate::error::{Result, Tag, listed, quoted};
use crate::json::parse_request;
use crate::service::Service;

struct Known {
    name: &'static str,
    description: &'static str,
    run: fn(&Service, &Caller, &[u8]) -> Result<Value>,
}

const ACTIONS: &[Known] = &[
    Known {
        name: "describe",
        description: r#"{"dataset"} gives its version, rows, blocks and bytes, and each column's dtype and shape."#,
        run: describe,
    },
    Known {
        name: "derive",
        description: r#"{"dataset", "from": [ticket, ...], "join", "copy", "mode", "if_version"} makes a dataset from slices of others."#,
        run: derive,
    },
    Known {
        name: "drop",
        description: r#"{"dataset", "if_version"} removes an uploaded or derived dataset."#,
        run: drop,
    },
    Known {
        name: "stats",
        description: "Takes no body, and gives the server's memory, dataset count, streams, version and features.",
        run: stats,
    },
    Known {
        name: "local",
        description: "Takes no body, and gives the Unix sockets and a pass with which this machine's processes can map rows.",
        run: |service, caller, _| service.invitation(caller),
    },
];

pub fn list(_: &Service, _: &Caller, _: Empty) -> Result<Vec<ActionType>> {
    let action_type = |known: &Known| ActionType { r#type: known.name.into(), description: known.description.into() };
    Ok(ACTIONS.iter().map(action_type).collect())
}

pub fn run(service: &Service, caller: &Caller, action: Action) -> Result<Vec<arrow_flight::Result>> {
    let Some(known) = ACTIONS.iter().find(|known| known.name == action.r#type) else {
        let names = listed(ACTIONS.iter().map(|known| known.name));
        return Err(
            Tag::NotFound.error(format_args!("there is no action {}; the actions are {names}", quoted(&action.r#type)))
        );
    };
    Ok(vec![arrow_flight::Result::new((known.run)(service, caller, &action.body)?.to_string())])
}

fn describe(service: &Service, caller: &Caller, body: &[u8]) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Describe {
        dataset: String,
        version: Option<String>,
    }
    let Describe { dataset, version } = parse_request("describe action", body)?;
    Ok(json!(Description::of(&*service.catalog.get(caller, &dataset, version.as_deref())?)?))
}

fn derive(service: &Service, caller: &Caller, body: &[u8]) -> Result<Value> {
    caller.check_writer()?;
    let _place = service.writes.take()?;
    Ok(json!(service.catalog.derive(caller, parse_request::<Derive>("derive action", body)?)?))
}

fn drop(service: &Service, caller: &Caller, body: &[u8]) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct DropDataset {
        dataset: String,
        if_version: Option<String>,
    }
    caller.check_writer()?;
    let DropDataset { dataset, if_version } = parse_request("drop action", body)?;
    service.catalog.drop_dataset(caller, dataset.clone(), if_version)?;
    Ok(json!({"dataset": dataset}))
}

fn stats(service: &Service, caller: &Caller, _: &[u8]) -> Result<Value> {
    Ok(service.stats(caller))
}
