//! `ListFlights`, `GetFlightInfo`, `PollFlightInfo` and `GetSchema`.

use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::{Criteria, FlightDescriptor, FlightEndpoint, FlightInfo, PollInfo, SchemaResult};

use crate::access::Caller;
use crate::error::{Result, Tag, refuse};
use crate::service::Service;
use crate::slice::{Plan, Ticket};

pub fn list_flights(service: &Service, caller: &Caller, criteria: Criteria) -> Result<Vec<FlightInfo>> {
    let listed = service.catalog.list(caller, &criteria.expression).into_iter().map(|dataset| {
        let (descriptor, ticket) =
            (FlightDescriptor::new_path(vec![dataset.name.clone()]), Ticket::whole(&dataset.name));
        info(&Plan::new(dataset, ticket)?, descriptor)
    });
    listed.collect()
}

pub fn get_flight_info(service: &Service, caller: &Caller, descriptor: FlightDescriptor) -> Result<Vec<FlightInfo>> {
    Ok(vec![info(&plan(service, caller, &descriptor)?, descriptor)?])
}

/// Every read is ready at once, so the first poll is the last.
pub fn poll_flight_info(service: &Service, caller: &Caller, descriptor: FlightDescriptor) -> Result<Vec<PollInfo>> {
    let info = info(&plan(service, caller, &descriptor)?, descriptor)?;
    Ok(vec![PollInfo { info: Some(info), progress: Some(1.0), ..PollInfo::default() }])
}

pub fn get_schema(service: &Service, caller: &Caller, descriptor: FlightDescriptor) -> Result<Vec<SchemaResult>> {
    Ok(vec![SchemaResult { schema: with_schema(&plan(service, caller, &descriptor)?)?.schema }])
}

fn plan(service: &Service, caller: &Caller, descriptor: &FlightDescriptor) -> Result<Plan> {
    let ticket = match descriptor.r#type() {
        DescriptorType::Path => Ticket::whole(&descriptor.path.join("/")),
        DescriptorType::Cmd => Ticket::parse(&descriptor.cmd)?,
        DescriptorType::Unknown => refuse!("the descriptor must be a path, or a command that holds a ticket"),
    };
    service.catalog.plan(caller, ticket)
}

fn with_schema(plan: &Plan) -> Result<FlightInfo> {
    FlightInfo::new().try_with_schema(&plan.schema).map_err(|cause| Tag::Internal.error(cause))
}

fn info(plan: &Plan, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    let endpoint = |ticket: Ticket| FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(ticket.to_json()));
    let is_whole = descriptor.r#type() == DescriptorType::Path;
    Ok(with_schema(plan)?
        .with_descriptor(descriptor)
        .with_endpoints(plan.partitions().into_iter().map(endpoint).collect())
        .with_total_records(plan.rows() as i64)
        .with_total_bytes(if is_whole { plan.dataset.table.bytes() as i64 } else { -1 })
        .with_ordered(true)
        .with_app_metadata(serde_json::json!({"version": plan.dataset.version}).to_string()))
}
