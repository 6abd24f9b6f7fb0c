//! Reads the blocks of coefficients from the one scan of a sequential JPEG.
//!
//! No block says where it ends, so those above and beside an area must be read too. That is most of
//! the time of a crop. For those blocks, only the lengths of the symbols are added up.

use super::huffman::{AcTable, DcTable, Symbol};

/// The coefficients of 8 x 8 pixels, row by row.
pub type Block = [i16; 64];

const LAST_PLACE: usize = 63;
const WORD_BYTES: usize = size_of::<u64>();
const MARKER_PREFIX: u8 = 0xff;

/// Where in a block each place of the zigzag order lies. As in libjpeg, all places past the end
/// stand for the last coefficient. The end of a block thus writes a zero there, which changes
/// nothing.
const INDEX_BY_PLACE: [u8; 256] = {
    let zigzag = [
        0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34, 27,
        20, 13, 6, 7, 14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
        58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    ];
    let mut indices = [LAST_PLACE as u8; 256];
    indices.split_at_mut(64).0.copy_from_slice(&zigzag);
    indices
};

/// The scan has bits that are no code of their table.
pub struct BadCode;

/// The bits of a scan, and how far they have been read.
pub struct Scan {
    /// The scan without its escapes, and then a word of zeros.
    bytes: Vec<u8>,
    reader: BitReader,
}

impl Scan {
    /// Returns the memory that [`Self::new`] takes for `escaped`.
    pub fn bytes_for(escaped: &[u8]) -> usize {
        escaped.len() + WORD_BYTES
    }

    /// Copies the scan that `escaped` begins with, up to the first marker.
    pub fn new(mut escaped: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(Self::bytes_for(escaped));
        loop {
            let plain_len = memchr::memchr(MARKER_PREFIX, escaped).unwrap_or(escaped.len());
            bytes.extend_from_slice(&escaped[..plain_len]);
            escaped = &escaped[plain_len..];
            // The prefix may be repeated. If a zero follows, it is a byte of the scan.
            while let [MARKER_PREFIX, rest @ ..] = escaped {
                escaped = rest;
            }
            let [0, rest @ ..] = escaped else {
                break;
            };
            bytes.push(MARKER_PREFIX);
            escaped = rest;
        }
        bytes.extend([0; WORD_BYTES]);
        let mut reader = BitReader::default();
        reader.refill(&bytes);
        Self { bytes, reader }
    }

    /// Returns whether more bits have been read than the scan has. Those were zeros.
    pub fn is_overrun(&self) -> bool {
        let bits_read = 8 * self.reader.next_byte - self.reader.count;
        bits_read > 8 * (self.bytes.len() - WORD_BYTES)
    }

    /// Reads the start of a block, which is how its first coefficient differs from that of the
    /// component's previous block.
    #[inline(always)]
    pub fn read_dc_difference(&mut self, table: &DcTable) -> Result<i16, BadCode> {
        let mut symbol = table.look_up(self.reader.bits);
        self.reader.refill(&self.bytes);
        if symbol.is_long() {
            symbol = table.codes.find_long(self.reader.bits).ok_or(BadCode)?;
        }
        let difference = symbol.value(self.reader.bits);
        self.reader.consume(symbol);
        Ok(difference)
    }

    /// Reads the rest of a block into `block`, which must hold zeros there.
    #[inline(always)]
    pub fn read_ac(&mut self, table: &AcTable, block: &mut Block) -> Result<(), BadCode> {
        self.visit_ac(table, |place, value| {
            let index = usize::from(INDEX_BY_PLACE[place % INDEX_BY_PLACE.len()]);
            block[index % block.len()] = value;
        })
    }

    /// Passes over the rest of a block.
    #[inline(always)]
    pub fn skip_ac(&mut self, table: &AcTable) -> Result<(), BadCode> {
        self.visit_ac(table, |_, _| {})
    }

    /// Calls `visit` with the place and the value of each symbol, in order, and perhaps twice.
    #[inline(always)]
    fn visit_ac(
        &mut self,
        table: &AcTable,
        mut visit: impl FnMut(usize, i16),
    ) -> Result<(), BadCode> {
        // The compiler keeps a local copy in registers.
        let mut reader = self.reader;
        let mut place = 0;
        while place < LAST_PLACE {
            let pair = table.look_up(reader.bits);
            reader.refill(&self.bytes);
            let first_place = place + usize::from(pair.first.advance);
            let last = if first_place < LAST_PLACE {
                visit(first_place, pair.first.value(reader.bits));
                pair.second
            } else if pair.first.is_long() {
                table.codes.find_long(reader.bits).ok_or(BadCode)?
            } else {
                // The first symbol ends the block, so the bits after it are not of this table.
                visit(first_place, pair.first.value(reader.bits));
                reader.consume(pair.first);
                break;
            };
            place += usize::from(last.advance);
            visit(place, last.value(reader.bits));
            reader.consume(last);
        }
        self.reader = reader;
        Ok(())
    }
}

/// Keeps the next bits in a word.
///
/// A refill leaves at least 56 bits, and a symbol or a pair takes at most 31. The rest is enough
/// for the next lookup, which therefore need not wait for the next refill.
#[derive(Default, Clone, Copy)]
struct BitReader {
    /// The next bit is the highest.
    bits: u64,
    /// How many of `bits` come from before `next_byte`. Any others are zeros, or are right too.
    count: usize,
    next_byte: usize,
}

impl BitReader {
    /// Takes as many whole bytes as fit, without a branch on their number.
    #[inline(always)]
    fn refill(&mut self, bytes: &[u8]) {
        let word = bytes.get(self.next_byte..).and_then(<[u8]>::first_chunk);
        if let Some(&word) = word {
            self.bits |= u64::from_be_bytes(word) >> self.count;
        }
        self.next_byte += (63 - self.count) / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn consume(&mut self, symbol: Symbol) {
        self.bits <<= symbol.end;
        self.count -= usize::from(symbol.end);
    }
}
