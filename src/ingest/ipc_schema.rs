//! Reads the schema in an IPC header or footer.

use arrow_ipc::Endianness;
use arrow_schema::Schema;

use crate::error::{Result, contain, invalid, refuse};

pub fn from_message(header: &[u8]) -> Result<Schema> {
    let message = super::parse_message(header)?;
    match message.header_as_schema() {
        Some(schema) => convert(schema),
        None => refuse!("the first IPC message is a {:?}, not a schema", message.header_type()),
    }
}

pub fn convert(schema: arrow_ipc::Schema) -> Result<Schema> {
    if schema.endianness() != Endianness::Little {
        refuse!("the Arrow data is big-endian, which is not supported; rewrite it with pyarrow");
    }
    contain(|| arrow_ipc::convert::try_fb_to_schema(schema).map_err(invalid))
}
