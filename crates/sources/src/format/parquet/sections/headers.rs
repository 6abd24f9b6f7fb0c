//! Parses what a walk needs of a page header and of an offset index. The numbers of the fields are
//! those in the format's `parquet.thrift`.

use super::thrift::visit_integers;

const PLAIN_DICTIONARY: usize = 2;
const RLE_DICTIONARY: usize = 8;

/// What a page holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Dictionary,
    /// A data page of the first version, which compresses its levels together with its values.
    DataV1,
    /// A data page of the second version, which begins with its repetition levels, uncompressed.
    DataV2 {
        rows: usize,
    },
}

/// The header of a page.
pub struct PageHeader {
    pub kind: PageKind,
    /// The length of the header itself.
    pub header_len: usize,
    /// The length of the page with its header, as it is stored.
    pub page_len: usize,
    /// The number of values, nulls and empty lists in a data page.
    pub levels: usize,
    /// Whether the values of a data page are keys into the dictionary page.
    pub has_keys: bool,
}

impl PageHeader {
    /// Parses the header at the start of `bytes`. Returns `None` if it is cut off, is corrupt or is
    /// of an unusual kind of page.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut page_type = None;
        let mut body_len = None;
        let mut levels = None;
        let mut rows = None;
        let mut encoding = None;
        let header_len = visit_integers(bytes, |path, value| {
            let field = match path {
                [1] => &mut page_type,
                [3] => &mut body_len,
                [5 | 7 | 8, 1] => &mut levels,
                [8, 3] => &mut rows,
                [5, 2] | [8, 4] => &mut encoding,
                _ => return,
            };
            *field = u32::try_from(value).ok().map(|value| value as usize);
        })?;
        let kind = match page_type? {
            0 => PageKind::DataV1,
            2 => PageKind::Dictionary,
            3 => PageKind::DataV2 { rows: rows? },
            _ => return None,
        };
        Some(Self {
            kind,
            header_len,
            page_len: header_len + body_len?,
            levels: levels?,
            has_keys: matches!(encoding, Some(PLAIN_DICTIONARY | RLE_DICTIONARY)),
        })
    }
}

/// Returns the number of rows before each data page, from the bytes of an offset index.
pub fn parse_offset_index(bytes: &[u8]) -> Option<Vec<usize>> {
    let mut first_rows = Vec::new();
    visit_integers(bytes, |path, value| {
        if path == [1, 3] {
            first_rows.push(usize::try_from(value).ok());
        }
    })?;
    first_rows.into_iter().collect()
}
