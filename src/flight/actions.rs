//! `DoAction` and `ListActions`.

use arrow_flight::{Action, ActionType, Empty};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use crate::catalog::{Derive, Description};
use crate::dataset::size::schema_bytes;
use crate::error::{Result, Tag, listed, quoted};

struct Known {
    name: &'static str,
    description: &'static str,
    run: fn(&mut Call, &[u8]) -> Result<Value>,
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
        run: |call, _| call.service.invitation(&call.caller),
    },
];

pub fn list(_: &mut Call, _: Empty) -> Result<Vec<ActionType>> {
    let action_type = |known: &Known| ActionType { r#type: known.name.into(), description: known.description.into() };
    Ok(ACTIONS.iter().map(action_type).collect())
}

pub fn run(call: &mut Call, action: Action) -> Result<arrow_flight::Result> {
    let Some(known) = ACTIONS.iter().find(|known| known.name == action.r#type) else {
        let names = listed(ACTIONS.iter().map(|known| known.name));
        return Err(
            Tag::NotFound.error(format_args!("there is no action {}; the actions are {names}", quoted(&action.r#type)))
        );
    };
    Ok(arrow_flight::Result::new((known.run)(call, &action.body)?.to_string()))
}

fn describe(call: &mut Call, body: &[u8]) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Describe {
        dataset: String,
        version: Option<String>,
    }
    let Describe { dataset, version } = call.parse("describe action", body)?;
    let dataset = call.service.catalog.get(&call.caller, &dataset, version.as_deref())?;
    call.charge.grow_if_large(6 * schema_bytes(dataset.table.schema()))?;
    Ok(json!(Description::of(&dataset)?))
}

fn derive(call: &mut Call, body: &[u8]) -> Result<Value> {
    call.caller.check_writer()?;
    let _place = call.service.writes.take()?;
    let request: Derive = call.parse("derive action", body)?;
    Ok(json!(call.service.catalog.derive(&call.caller, request, &call.cancelled)?))
}

fn drop(call: &mut Call, body: &[u8]) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct DropDataset {
        dataset: String,
        if_version: Option<String>,
    }
    call.caller.check_writer()?;
    let DropDataset { dataset, if_version } = call.parse("drop action", body)?;
    call.service.catalog.drop_dataset(&call.caller, dataset.clone(), if_version)?;
    Ok(json!({"dataset": dataset}))
}

fn stats(call: &mut Call, _: &[u8]) -> Result<Value> {
    Ok(call.service.stats(&call.caller))
}
