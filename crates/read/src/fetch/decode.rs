//! Decodes the stored bytes of one chunk, and says whose fault a failure is.

use std::sync::Arc;

use bytes::Bytes;
use slicewire_core::dataset::stored::StoredChunk;
use slicewire_core::segment::{Arena, Reservation};
use slicewire_protocol::error::{Error, Result, Tag, catch_parser_panic, refuse};

use super::fetched_chunk::FetchedChunk;

/// Decodes `bytes` into an arena of their own. `placeholder` has kept the memory for the rows free
/// since before the fetch, and is given back just before the arena reserves that memory.
pub(super) fn decode(
    chunk: &StoredChunk,
    bytes: Bytes,
    dictionaries: Vec<Arc<FetchedChunk>>,
    placeholder: Reservation,
) -> Result<FetchedChunk> {
    let budget = placeholder.budget().clone();
    let arena = if chunk.is_in_pieces() {
        Arena::for_scratch(&budget)
    } else {
        Arena::for_chunk(&budget, placeholder.bytes())
    };
    drop(placeholder);

    if chunk.is_dictionary() {
        let entries = catch_parser_panic(|| chunk.decode_dictionary(bytes, &arena))?;
        return FetchedChunk::dictionary(chunk, entries, &budget);
    }
    let entries = dictionaries
        .iter()
        .map(|dictionary| dictionary.dictionary_entries().clone())
        .collect();
    let table = catch_parser_panic(|| chunk.decode(bytes, entries, &arena))?;
    if table.rows() != chunk.rows.len() {
        refuse!(
            "it is corrupt: its header declares {} rows where it holds {}",
            chunk.rows.len(),
            table.rows()
        );
    }
    arena.close().set(&chunk.column.share_scope);
    FetchedChunk::whole(chunk, &table, dictionaries, &budget)
}

/// Names the chunk in `error`, and makes the error the server's. What is wrong with a file, or with
/// the server's right to read it, is no fault of the client that asked for its rows.
pub(super) fn blame_file(error: Error, chunk: &StoredChunk) -> Error {
    let tag = match error.kind() {
        unchanged @ (Tag::MemoryLimit | Tag::Unavailable | Tag::StaleVersion) => unchanged,
        Tag::Forbidden => Tag::Unavailable,
        _ => Tag::Internal,
    };
    tag.error(error).context(describe_chunk(chunk))
}

pub(super) fn describe_chunk(chunk: &StoredChunk) -> String {
    format!(
        "rows {} to {} of the dataset, in {}",
        chunk.rows.start,
        chunk.rows.end,
        chunk.file().name(chunk.number)
    )
}
