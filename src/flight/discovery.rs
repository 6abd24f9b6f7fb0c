//! `ListFlights`, `GetFlightInfo`, `PollFlightInfo` and `GetSchema`.

use std::sync::Arc;

use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::{Criteria, FlightDescriptor, FlightEndpoint, FlightInfo, PollInfo, SchemaResult};

use crate::dataset::Dataset;
use crate::dataset::size::schema_bytes;
use crate::error::{Result, Tag, refuse};
use crate::service::Call;
use crate::slice::{Plan, Ticket};

pub fn list(call: &mut Call, criteria: Criteria) -> Result<Vec<Arc<Dataset>>> {
    Ok(call.service.catalog.list(&call.caller, &criteria.expression))
}

/// One answer of `ListFlights`.
pub fn outline(call: &mut Call, dataset: Arc<Dataset>) -> Result<FlightInfo> {
    let (descriptor, ticket) = (FlightDescriptor::new_path(vec![dataset.name.clone()]), Ticket::whole(&dataset.name));
    info(call, Plan::new(dataset, ticket)?, descriptor)
}

pub fn get_flight_info(call: &mut Call, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    let plan = plan(call, &descriptor)?;
    info(call, plan, descriptor)
}

/// Every read is ready at once, so the first poll is the last.
pub fn poll_flight_info(call: &mut Call, descriptor: FlightDescriptor) -> Result<PollInfo> {
    Ok(PollInfo { info: Some(get_flight_info(call, descriptor)?), progress: Some(1.0), ..PollInfo::default() })
}

pub fn get_schema(call: &mut Call, descriptor: FlightDescriptor) -> Result<SchemaResult> {
    let plan = plan(call, &descriptor)?;
    Ok(SchemaResult { schema: with_schema(call, &plan)?.schema })
}

fn plan(call: &mut Call, descriptor: &FlightDescriptor) -> Result<Plan> {
    let ticket = match descriptor.r#type() {
        DescriptorType::Path => Ticket::whole(&descriptor.path.join("/")),
        DescriptorType::Cmd => call.parse("ticket", &descriptor.cmd)?,
        DescriptorType::Unknown => refuse!("the descriptor must be a path, or a command that holds a ticket"),
    };
    call.service.plan(&call.caller, ticket)
}

fn with_schema(call: &mut Call, plan: &Plan) -> Result<FlightInfo> {
    call.charge.grow_if_large(3 * schema_bytes(&plan.schema))?;
    FlightInfo::new().try_with_schema(&plan.schema).map_err(|cause| Tag::Internal.error(cause))
}

fn info(call: &mut Call, plan: Plan, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    let is_whole = descriptor.r#type() == DescriptorType::Path;
    let info = with_schema(call, &plan)?
        .with_total_records(plan.rows() as i64)
        .with_total_bytes(if is_whole { plan.dataset.chunks.bytes() as i64 } else { -1 })
        .with_ordered(true)
        .with_app_metadata(serde_json::json!({"version": plan.dataset.version}).to_string());
    // Each endpoint holds the ticket again, with a version.
    call.charge.grow_if_large(plan.partitions_bytes(descriptor.cmd.len()))?;
    let endpoint = |ticket: Vec<u8>| FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(ticket));
    Ok(info.with_descriptor(descriptor).with_endpoints(plan.into_partitions().into_iter().map(endpoint).collect()))
}
