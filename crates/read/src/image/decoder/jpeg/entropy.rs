//! Puts the reader in `scan` in the place of libjpeg's Huffman decoder, which is half as fast.
//!
//! libjpeg calls its entropy decoder through a table of methods, once for each MCU: the few blocks
//! of all components that cover the same pixels. Only that method is replaced, and it gives the
//! same coefficients. Files that are progressive, arithmetic or have restart markers stay with
//! libjpeg.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ops::Range;
use std::panic::resume_unwind;

use mozjpeg_sys::{
    JHUFF_TBL, boolean, jpeg_component_info, jpeg_decompress_struct, jpeg_has_multiple_scans,
};
use slicewire_core::segment::Reservation;
use slicewire_protocol::error::Result;

use super::huffman::{AcTable, DcTable, TableDefinition};
use super::scan::{BadCode, Block, Scan};

/// A shorter scan does not repay the making of the lookups.
const MIN_SCAN_BYTES: usize = 4 << 10;
const MAX_COMPONENTS: usize = 4;
/// The lookups of all components take less than this.
const LOOKUP_BYTES: usize = 2 * MAX_COMPONENTS * size_of::<AcTable>();

/// The end of `jpeglib.h`'s `jpeg_decompress_struct`, most of which the bindings keep private.
#[repr(C)]
struct StateFields {
    quantization_tables: [*const c_void; 4],
    dc_tables: [*const JHUFF_TBL; 4],
    ac_tables: [*const JHUFF_TBL; 4],
    data_precision: c_int,
    components: *const jpeg_component_info,
    is_progressive: boolean,
    is_arithmetic: boolean,
    arithmetic_conditioning: [u8; 48],
    restart_interval: c_uint,
    jfif_and_adobe_markers: [u32; 6],
    marker_list: *const c_void,
    max_sampling_factors: [c_int; 2],
    /// The side of a decoded block of the largest component, in pixels.
    block_side: c_int,
    imcu_rows: c_uint,
    sample_range_limit: *const c_void,
    components_in_scan: c_int,
    scan_components: [*const jpeg_component_info; MAX_COMPONENTS],
    mcus_per_row: c_uint,
    mcu_rows: c_uint,
    blocks_in_mcu: c_int,
    component_of_block: [c_int; 10],
    progression: [c_int; 4],
    unread_marker: c_int,
    earlier_modules: [*const c_void; 6],
    entropy: *mut EntropyMethods,
    later_modules: [*const c_void; 4],
}

const FIELDS_OFFSET: usize = offset_of!(jpeg_decompress_struct, quant_tbl_ptrs);

// A change of libjpeg's layout fails the build.
const _: () = {
    type State = jpeg_decompress_struct;
    assert!(FIELDS_OFFSET + offset_of!(StateFields, components) == offset_of!(State, comp_info));
    assert!(FIELDS_OFFSET + offset_of!(StateFields, marker_list) == offset_of!(State, marker_list));
    assert!(FIELDS_OFFSET + size_of::<StateFields>() == size_of::<State>());
};

/// The start of `jpegint.h`'s `jpeg_entropy_decoder`.
#[repr(C)]
struct EntropyMethods {
    start_pass: *const c_void,
    decode_mcu: DecodeMcu,
}

type DecodeMcu =
    unsafe extern "C-unwind" fn(*mut jpeg_decompress_struct, *const *mut Block) -> boolean;

/// Decodes the MCUs of one image in turn.
pub struct EntropyDecoder {
    scan: Scan,
    /// Components usually share tables, so each pair is here once.
    tables: Vec<Tables>,
    blocks: Vec<BlockOfMcu>,
    /// The first coefficient of each component's latest block.
    latest_dc: [i16; MAX_COMPONENTS],
    mcus_per_row: usize,
    /// The MCUs of each row whose pixels are used.
    used_mcus: Range<usize>,
    next_mcu_in_row: usize,
}

struct Tables {
    /// The file's numbers for the two tables.
    numbers: [usize; 2],
    dc: DcTable,
    ac: AcTable,
}

#[derive(Clone, Copy)]
struct BlockOfMcu {
    component: usize,
    /// An index into [`EntropyDecoder::tables`].
    tables: usize,
}

impl EntropyDecoder {
    /// Takes over the entropy decoding of `state`, if the file is of the common kind. `unread` is
    /// the file from its scan on, and `columns` are the decoded columns of pixels.
    ///
    /// # Safety
    ///
    /// `state` must have started to decompress, and have given or skipped no row. It must do
    /// neither after the result has been dropped.
    pub unsafe fn install(
        state: &mut jpeg_decompress_struct,
        unread: &[u8],
        columns: Range<usize>,
        scratch: &mut Reservation,
    ) -> Result<Option<Installed>> {
        let fields = fields_of(state);
        // SAFETY: the header has been read.
        let has_one_scan = unsafe { jpeg_has_multiple_scans(state) } == 0;
        let is_common_kind =
            has_one_scan && fields.is_arithmetic == 0 && fields.restart_interval == 0;
        if !is_common_kind || unread.len() < MIN_SCAN_BYTES {
            return Ok(None);
        }
        scratch.grow(Scan::bytes_for(unread) + LOOKUP_BYTES)?;

        // A scan of one component has MCUs of one block, whatever its sampling factor.
        let blocks_across = match fields.components_in_scan {
            1 => 1,
            _ => state.max_h_samp_factor,
        };
        let mcu_width = (blocks_across * fields.block_side) as usize;
        let mut decoder = Self {
            scan: Scan::new(unread),
            tables: Vec::new(),
            blocks: Vec::new(),
            latest_dc: [0; MAX_COMPONENTS],
            mcus_per_row: fields.mcus_per_row as usize,
            used_mcus: columns.start / mcu_width..columns.end.div_ceil(mcu_width),
            next_mcu_in_row: 0,
        };
        for &component in &fields.component_of_block[..fields.blocks_in_mcu as usize] {
            // SAFETY: the start of decompression has set the scan's components and their tables.
            unsafe { decoder.add_block(fields, component as usize) };
        }

        let installed = Installed(Box::into_raw(Box::new(decoder)));
        // SAFETY: the start of decompression has made the entropy decoder, which belongs to
        // `state`.
        unsafe { (*fields.entropy).decode_mcu = decode_mcu };
        state.common.client_data = installed.0.cast();
        Ok(Some(installed))
    }

    /// # Safety
    ///
    /// `component` must be one of the scan's, and libjpeg must have checked that it has its tables.
    unsafe fn add_block(&mut self, fields: &StateFields, component: usize) {
        // SAFETY: the caller vouches for the component.
        let info = unsafe { &*fields.scan_components[component] };
        let numbers = [info.dc_tbl_no as usize, info.ac_tbl_no as usize];
        let known = self.tables.iter().position(|made| made.numbers == numbers);
        let tables = known.unwrap_or(self.tables.len());
        if known.is_none() {
            // SAFETY: the caller vouches for the tables.
            let (dc, ac) = unsafe {
                (
                    &*fields.dc_tables[numbers[0]],
                    &*fields.ac_tables[numbers[1]],
                )
            };
            self.tables.push(Tables {
                numbers,
                dc: DcTable::new(definition_of(dc)),
                ac: AcTable::new(definition_of(ac)),
            });
        }
        self.blocks.push(BlockOfMcu { component, tables });
    }

    /// Reads the next MCU, into the blocks of zeros that `output` gives by their number. An MCU
    /// without output, or beside the used ones, is only passed over.
    #[inline(always)]
    fn read_mcu<'b>(
        &mut self,
        output: Option<impl Fn(usize) -> &'b mut Block>,
    ) -> Result<(), BadCode> {
        let is_used = self.used_mcus.contains(&self.next_mcu_in_row);
        let output = if is_used { output } else { None };
        self.next_mcu_in_row += 1;
        if self.next_mcu_in_row == self.mcus_per_row {
            self.next_mcu_in_row = 0;
        }
        for (number, block) in self.blocks.iter().enumerate() {
            let tables = &self.tables[block.tables];
            let dc = &mut self.latest_dc[block.component];
            *dc = dc.wrapping_add(self.scan.read_dc_difference(&tables.dc)?);
            match &output {
                Some(output) => {
                    let coefficients = output(number);
                    coefficients[0] = *dc;
                    self.scan.read_ac(&tables.ac, coefficients)?;
                }
                None => self.scan.skip_ac(&tables.ac)?,
            }
        }
        Ok(())
    }
}

/// Owns the decoder that a libjpeg state points to.
pub struct Installed(*mut EntropyDecoder);

impl Drop for Installed {
    fn drop(&mut self) {
        // SAFETY: `install` made the pointer from a box, and its caller has no more use for it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

fn fields_of(state: &jpeg_decompress_struct) -> &StateFields {
    let start = std::ptr::from_ref(state).cast::<u8>();
    // SAFETY: the assertions above show that the fields lie within the state. They are numbers and
    // pointers, for which any bits are valid.
    unsafe { &*start.add(FIELDS_OFFSET).cast() }
}

fn definition_of(table: &JHUFF_TBL) -> TableDefinition<'_> {
    TableDefinition {
        counts: &table.bits[1..],
        meanings: &table.huffval,
    }
}

/// Is libjpeg's method `decode_mcu`. It unwinds on an error, as libjpeg's other errors do.
///
/// # Safety
///
/// `state` must point to a live decoder. `blocks` is null for an MCU that is skipped, and otherwise
/// points to a pointer for each block of the MCU.
unsafe extern "C-unwind" fn decode_mcu(
    state: *mut jpeg_decompress_struct,
    blocks: *const *mut Block,
) -> boolean {
    // SAFETY: `install` has set the pointer, and nothing else uses the decoder.
    let decoder = unsafe { &mut *(*state).common.client_data.cast::<EntropyDecoder>() };
    // SAFETY: `read_mcu` asks once for each block of the MCU, and libjpeg does not touch them
    // meanwhile.
    let block_at = |number: usize| unsafe { &mut **blocks.add(number) };
    let output = if blocks.is_null() {
        None
    } else {
        Some(block_at)
    };
    let outcome = decoder.read_mcu(output);
    if decoder.scan.is_overrun() {
        resume_unwind(Box::new("its scan ends too early".to_owned()));
    }
    if outcome.is_err() {
        resume_unwind(Box::new("its scan has a bad Huffman code".to_owned()));
    }
    1
}
