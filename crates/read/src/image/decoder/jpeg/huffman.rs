//! The Huffman tables of a sequential JPEG, as lookups by the next bits of its scan.

/// An AC table is looked up by this many bits. With more, the tables outgrow the first-level cache.
const AC_WINDOW_BITS: u32 = 10;
/// DC codes are few and short.
const DC_WINDOW_BITS: u32 = 8;
const MAX_CODE_BITS: usize = 16;

/// The advance of the symbol that ends a block, which passes the last coefficient from any place.
const END_OF_BLOCK: u8 = 64;
/// The one run of zeros without a value that does not end the block.
const LONGEST_RUN: u8 = 15;

/// A Huffman table as a file states it.
#[derive(Clone, Copy)]
pub struct TableDefinition<'a> {
    /// How many codes there are of each length, from 1 to 16 bits.
    pub counts: &'a [u8],
    /// What each code stands for: a run of zeros in the upper four bits, and the size of the value
    /// after them in the lower four.
    pub meanings: &'a [u8],
}

/// A code and the bits of the value that follow it.
#[derive(Clone, Copy)]
pub struct Symbol {
    /// The number of bits up to the end of the value.
    pub end: u8,
    /// How many places further the value lies in the block's zigzag order.
    pub advance: u8,
    /// This has a 1 for each bit of the value.
    mask: u16,
}

impl Symbol {
    /// Stands in a lookup for a code that is longer than the window. It advances as the end of a
    /// block does, so that one comparison finds both.
    const LONG: Self = Self {
        end: 0,
        advance: END_OF_BLOCK,
        mask: 0,
    };

    fn new(code_bits: usize, meaning: u8) -> Self {
        let zeros = meaning >> 4;
        let value_bits = meaning & 15;
        let ends_block = value_bits == 0 && zeros != LONGEST_RUN;
        Self {
            end: code_bits as u8 + value_bits,
            advance: if ends_block { END_OF_BLOCK } else { zeros + 1 },
            mask: (1 << value_bits) - 1,
        }
    }

    #[inline]
    pub fn is_long(self) -> bool {
        self.end == 0
    }

    /// Returns the symbol's value. `bits` begins, at its highest bit, where `end` is counted from.
    #[inline]
    pub fn value(self, bits: u64) -> i16 {
        let stored = bits.rotate_left(self.end.into()) as u16 & self.mask;
        // A negative value is stored with the mask added, so its first bit is 0.
        let is_negative = stored <= self.mask >> 1;
        let added = std::hint::select_unpredictable(is_negative, self.mask, 0);
        stored.wrapping_sub(added) as i16
    }

    fn code_bits(self) -> u32 {
        u32::from(self.end) - self.mask.trailing_ones()
    }
}

/// The next two symbols. Each lookup must wait for the one before, so finding two at once nearly
/// halves the time.
#[derive(Clone, Copy)]
pub struct SymbolPair {
    pub first: Symbol,
    /// Its `end` and `advance` include those of `first`. It repeats `first` if the window holds no
    /// second code.
    pub second: Symbol,
}

/// The codes of a table, by their length.
pub struct Codes {
    by_length: [CodesOfOneLength; MAX_CODE_BITS],
    meanings: Vec<u8>,
}

/// The codes of one length are consecutive numbers.
#[derive(Default, Clone, Copy)]
struct CodesOfOneLength {
    first_code: usize,
    count: usize,
    first_meaning: usize,
}

impl Codes {
    fn new(definition: TableDefinition) -> Self {
        let mut by_length = [CodesOfOneLength::default(); MAX_CODE_BITS];
        let mut first_code = 0;
        let mut first_meaning = 0;
        for (codes, &count) in by_length.iter_mut().zip(definition.counts) {
            let count = usize::from(count);
            *codes = CodesOfOneLength {
                first_code,
                count,
                first_meaning,
            };
            first_code = 2 * (first_code + count);
            first_meaning += count;
        }
        Self {
            by_length,
            meanings: definition.meanings.to_vec(),
        }
    }

    /// Returns the symbol at the start of `bits` whose code is too long for any lookup, or `None`
    /// if the table has no such code.
    #[cold]
    pub fn find_long(&self, bits: u64) -> Option<Symbol> {
        let shortest = DC_WINDOW_BITS.min(AC_WINDOW_BITS) as usize + 1;
        for code_bits in shortest..=MAX_CODE_BITS {
            let codes = self.by_length[code_bits - 1];
            let index = window(bits, code_bits as u32).wrapping_sub(codes.first_code);
            if index < codes.count {
                return Some(Symbol::new(
                    code_bits,
                    self.meanings[codes.first_meaning + index],
                ));
            }
        }
        None
    }

    /// Returns the first symbol of each of the `WINDOWS` values that a window can have.
    fn lookup<const WINDOWS: usize>(&self) -> [Symbol; WINDOWS] {
        let mut lookup = [Symbol::LONG; WINDOWS];
        for (codes, code_bits) in self.by_length.iter().zip(1..=WINDOWS.ilog2() as usize) {
            let windows_per_code = WINDOWS >> code_bits;
            let ranges = lookup.chunks_mut(windows_per_code).skip(codes.first_code);
            let meanings = &self.meanings[codes.first_meaning..][..codes.count];
            for (range, &meaning) in ranges.zip(meanings) {
                range.fill(Symbol::new(code_bits, meaning));
            }
        }
        lookup
    }
}

/// The table for the first coefficient of a block.
pub struct DcTable {
    lookup: [Symbol; 1 << DC_WINDOW_BITS],
    pub codes: Codes,
}

impl DcTable {
    pub fn new(definition: TableDefinition) -> Self {
        let codes = Codes::new(definition);
        Self {
            lookup: codes.lookup(),
            codes,
        }
    }

    /// Returns the symbol at the start of `bits`.
    #[inline]
    pub fn look_up(&self, bits: u64) -> Symbol {
        self.lookup[window(bits, DC_WINDOW_BITS)]
    }
}

/// The table for the other 63 coefficients of a block.
pub struct AcTable {
    lookup: [SymbolPair; 1 << AC_WINDOW_BITS],
    pub codes: Codes,
}

impl AcTable {
    pub fn new(definition: TableDefinition) -> Self {
        let codes = Codes::new(definition);
        let singles: [Symbol; 1 << AC_WINDOW_BITS] = codes.lookup();
        let lookup = std::array::from_fn(|bits| {
            let first = singles[bits];
            let next = singles[(bits << first.end) % singles.len()];
            // The second value may reach beyond the window, since its code tells its size.
            let is_next_known =
                !next.is_long() && u32::from(first.end) + next.code_bits() <= AC_WINDOW_BITS;
            let both = Symbol {
                end: first.end + next.end,
                advance: first.advance + next.advance,
                mask: next.mask,
            };
            let second = if is_next_known { both } else { first };
            SymbolPair { first, second }
        });
        Self { lookup, codes }
    }

    /// Returns the symbols at the start of `bits`.
    #[inline]
    pub fn look_up(&self, bits: u64) -> SymbolPair {
        self.lookup[window(bits, AC_WINDOW_BITS)]
    }
}

/// Returns the highest `len` of `bits`.
#[inline]
fn window(bits: u64, len: u32) -> usize {
    (bits >> (u64::BITS - len)) as usize
}
