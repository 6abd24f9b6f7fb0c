//! `DoPut`.
//!
//! An upload has a thread to itself, which decodes each message into its segment as the bytes
//! arrive. So even one of a gigabyte is never held twice.

mod command;
mod incoming;
mod messages;

use std::io::Cursor;
use std::sync::{Arc, mpsc};

use arrow_flight::PutResult;
use arrow_schema::Schema;
use hyper::body::Incoming;

use super::reply;
use crate::access::Caller;
use crate::catalog::{NewRows, Receipt};
use crate::dataset::size::block_overhead;
use crate::dataset::{Block, Table, common_schema, pair_columns, same_layout};
use crate::error::{Result, Size, Tag, invalid, refuse};
use crate::ingest::{IpcDecoder, ipc_schema, parse_message, ray};
use crate::segment::Arena;
use crate::service::{Response, Service};
use crate::store::{Staged, Staging};
use crate::sync::{Cancellation, off_thread};
use crate::wire::grpc::frame_protobuf;
use command::Command;
use incoming::BlockingBody;
use messages::{Body, Messages};

pub async fn answer(service: Arc<Service>, caller: Caller, body: Incoming) -> Result<Response> {
    caller.check_writer()?;
    let place = service.writes.take()?;
    let body = BlockingBody::new(body, service.upload_patience);
    let receipt = off_thread(move || {
        let _place = place;
        let outcome = upload(&service, caller, Messages::new(body, &service.budget));
        outcome
            .inspect_err(|error| tracing::info!(status = error.tag(), error = error.for_client(), "an upload failed"))
    });
    let app_metadata = serde_json::json!(receipt.await?).to_string().into();
    Ok(reply::stream(futures::stream::iter([Ok(frame_protobuf(&PutResult { app_metadata }))])))
}

fn upload(service: &Service, caller: Caller, mut messages: Messages) -> Result<Receipt> {
    let (catalog, arena) = (&service.catalog, Arena::new(&service.budget));
    let mut first = messages.next()?.ok_or_else(|| invalid("the upload has no messages"))?;
    let (descriptor, _charge) =
        first.descriptor.take().ok_or_else(|| invalid("the first message has no descriptor"))?;
    let command = Command::of(caller, descriptor)?;
    // What would fail at the commit fails now, before the client sends its data.
    let appended_to = catalog.append_target(&command.write)?.map(|dataset| dataset.table.schema().clone());
    while first.header.is_empty() {
        first = messages.next()?.ok_or_else(|| Tag::IncompleteUpload.error("the upload ended before its schema"))?;
    }
    let mut bookkeeping = service.budget.read_scratch();
    let schema = Arc::new(ipc_schema::from_message(&mut first.header, &mut bookkeeping)?);
    drop(first);
    let needs_cast = match appended_to {
        Some(wanted) => needs_cast(ray::name_old_types(Table::new(schema.clone(), [])?, &arena)?.schema(), &wanted)?,
        None => false,
    };

    let decoder = IpcDecoder::new(schema.clone(), |_| true, &arena)?.with_one_order();
    let receive = |stage: &mut dyn FnMut(&Block) -> Result<()>| {
        let overhead = block_overhead(&schema);
        receive(&mut messages, decoder, &command, |block| bookkeeping.grow(overhead).and_then(|()| stage(block)))
    };
    // Rows go to the disk while they arrive, unless they must be cast first.
    let (table, staged) = match catalog.store().filter(|_| !needs_cast) {
        None => (receive(&mut |_| Ok(()))?, None),
        Some(store) => {
            let (table, staged) = while_staging(store.stage(schema.clone(), &service.budget)?, receive)?;
            (table, Some(staged))
        }
    };
    let table = ray::name_old_types(table, &arena)?;
    drop(bookkeeping);
    let new = NewRows { table, arena, inherited: Vec::new(), is_view: false };
    match staged {
        Some(_) => catalog.commit(&command.write, new, staged),
        None => catalog.stage_and_commit(&command.write, new, &Cancellation::default()),
    }
}

/// Whether any column of `given` is stored otherwise than in `wanted`. Fails if the two do not agree.
fn needs_cast(given: &Schema, wanted: &Schema) -> Result<bool> {
    common_schema(wanted, given, |_| false)?;
    let mut pairs = wanted.fields().iter().zip(pair_columns(wanted, given)?);
    Ok(pairs.any(|(field, at)| !same_layout(field.data_type(), given.field(at).data_type())))
}

/// Decodes the messages after the schema, and passes each block to `settled` as soon as it is final.
fn receive(
    messages: &mut Messages,
    mut decoder: IpcDecoder,
    command: &Command,
    mut settled: impl FnMut(&Block) -> Result<()>,
) -> Result<Table> {
    let (mut rows, mut passed) = (0_usize, 0);
    while let Some(envelope) = messages.next()? {
        if envelope.header.is_empty() {
            continue;
        }
        let message = parse_message(&envelope.header)?;
        rows = rows.saturating_add(message.header_as_record_batch().map_or(0, |batch| batch.length().max(0) as usize));
        command.check_not_exceeded(rows)?;
        if message.bodyLength() as usize > envelope.body_len.next_multiple_of(8) {
            refuse!(
                "an IPC header claims a body of {} bytes, but it has {}",
                message.bodyLength(),
                Size(envelope.body_len)
            );
        }
        match messages.body(envelope.spooled_body, IpcDecoder::reads_in_order(message))? {
            Body::Arriving(mut body) => decoder.decode(message, &mut body)?,
            Body::Spooled(bytes) => decoder.decode(message, &mut Cursor::new(&bytes[..]))?,
        }
        decoder.settled_blocks()[passed..].iter().try_for_each(&mut settled)?;
        passed = decoder.settled_blocks().len();
    }
    command.check_complete(rows, messages.last_said_commit())?;
    let table = decoder.finish()?;
    table.blocks()[passed..].iter().try_for_each(settled)?;
    Ok(table)
}

/// Runs `receive` while another thread writes its blocks to the disk.
fn while_staging<'a>(
    mut staging: Staging<'a>,
    receive: impl FnOnce(&mut dyn FnMut(&Block) -> Result<()>) -> Result<Table>,
) -> Result<(Table, Staged<'a>)> {
    let (sender, blocks) = mpsc::channel::<Block>();
    let (table, written) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| blocks.into_iter().try_for_each(|block| staging.write(&block)));
        let table = receive(&mut |block| sender.send(block.clone()).map_err(|cause| Tag::Internal.error(cause)));
        drop(sender);
        (table, writer.join().unwrap_or_else(|_| Err(Tag::Internal.error("the disk writer failed"))))
    });
    // If the writer failed, that is why the receiver did.
    written?;
    Ok((table?, staging.finish()?))
}
