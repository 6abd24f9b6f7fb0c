//! Decides which of a footer's statistics can be trusted, and reads those.
//!
//! A wrong bound makes `where` lose rows without any error, while an unused bound only costs a
//! fetch. So statistics are used only if their writer is known to get them right for their type.

use arrow_array::ArrayRef;
use arrow_schema::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescriptor;
use slicewire_core::dataset::stored::Bounds;
use slicewire_core::scalars::{Kind, to_floats};

/// How the values of a column are compared. A writer has separate code for each way, and so has
/// separate mistakes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Comparison {
    /// Booleans, signed integers, and the dates, times and decimals that are stored as those.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Floats of 32 and 64 bits.
    Float,
    /// Strings and binary values of any length.
    Bytes,
    /// Decimals, half floats and UUIDs that are stored as bytes of one length.
    FixedBytes,
}

impl Comparison {
    /// Returns `None` for a type that has no order in Parquet, or none that can be trusted.
    fn of(column: &ColumnDescriptor, kind: Kind) -> Option<Self> {
        if matches!(kind, Kind::Null | Kind::Other) {
            return None;
        }
        match column.physical_type() {
            Type::BOOLEAN => Some(Self::Signed),
            Type::INT32 | Type::INT64 if column.sort_order() == SortOrder::SIGNED => {
                Some(Self::Signed)
            }
            Type::INT32 | Type::INT64 => Some(Self::Unsigned),
            Type::INT96 => None,
            Type::FLOAT | Type::DOUBLE => Some(Self::Float),
            Type::BYTE_ARRAY if kind.is_bytes() => Some(Self::Bytes),
            // These are decimals of varying length, which few writers make and fewer compare
            // correctly.
            Type::BYTE_ARRAY => None,
            Type::FIXED_LEN_BYTE_ARRAY => Some(Self::FixedBytes),
        }
    }
}

/// The program that wrote a file.
#[derive(Debug)]
pub struct Writer<'a> {
    pub name: &'a str,
    /// The major and the minor version. Both are 0 if the file gives none.
    pub version: (u32, u32),
}

impl<'a> Writer<'a> {
    /// Parses a text such as `parquet-mr version 1.13.1 (build db41831)`.
    pub fn parse(created_by: &'a str) -> Self {
        let (name, version) = created_by
            .split_once(" version ")
            .unwrap_or((created_by, ""));
        let mut numbers = version
            .trim_start_matches('v')
            .split(['.', ' ', '-'])
            .map(|number| number.parse().unwrap_or(0));
        let major = numbers.next().unwrap_or(0);
        let minor = numbers.next().unwrap_or(0);
        Self {
            name,
            version: (major, minor),
        }
    }

    /// Whether this writer's bounds and null counts are right for values that compare this way.
    fn is_trusted_for(&self, comparison: Comparison) -> bool {
        use Comparison::{Bytes, Float, Signed, Unsigned};
        let first_correct_version = match (self.name, comparison) {
            // Early releases miscounted the nulls of categorical strings, and missed values in
            // their later batches.
            ("parquet-cpp-arrow", Bytes) => (12, 0),
            ("parquet-cpp-arrow", _) => (4, 0),
            // This is Arrow up to 3.0, which compared the bytes of decimals wrongly (PARQUET-1655).
            ("parquet-cpp", Signed) => (0, 0),
            ("parquet-mr", Signed) => (0, 0),
            // Earlier releases compared all values as signed.
            ("parquet-mr", _) => (1, 10),
            // Early releases also said that a column of only nulls had none.
            ("parquet-rs", _) => (52, 0),
            ("DuckDB", Signed) => (0, 0),
            ("DuckDB", _) => (1, 3),
            ("Polars" | "Polars (python)", Signed) => (0, 0),
            // The releases that give no version include 0.20, which compared unsigned integers as
            // signed.
            ("Polars" | "Polars (python)", Unsigned | Float | Bytes) => (1, 0),
            // The rest include fastparquet, which bounds a categorical of any type by the order of
            // its categories.
            _ => return false,
        };
        self.version >= first_correct_version
    }
}

/// The statistics of the column `field` in one row group, as far as they can be trusted. `leaf` is
/// the index of the column's only leaf.
pub fn trusted_bounds(
    footer: &ParquetMetaData,
    group: usize,
    leaf: usize,
    field: &Field,
) -> Option<Bounds> {
    let file = footer.file_metadata();
    let kind = Kind::of(field.data_type());
    let comparison = Comparison::of(&file.schema_descr().column(leaf), kind)?;
    let writer = Writer::parse(file.created_by()?);
    if !writer.is_trusted_for(comparison) || file.column_order(leaf) == ColumnOrder::UNKNOWN {
        return None;
    }

    let row_group = footer.row_group(group);
    let statistics = row_group.column(leaf).statistics()?;
    let mut bounds = Bounds {
        min: None,
        max: None,
        nulls: statistics.null_count_opt().map(|count| count as usize),
    };
    // The format's original fields for bounds use signed comparison, whatever the type.
    if statistics.is_min_max_deprecated() && comparison != Comparison::Signed {
        return Some(bounds);
    }

    let converter =
        StatisticsConverter::from_column_index(leaf, field, file.schema_descr()).ok()?;
    if let Ok(minimum) = converter.row_group_mins([row_group])
        && !is_nan(&minimum, kind)
    {
        bounds.min = Some(minimum);
    }
    // A filter treats NaN as greater than every number, but writers leave it out of their bounds.
    let may_hold_nan = kind == Kind::Float && statistics.nan_count_opt() != Some(0);
    if let Ok(maximum) = converter.row_group_maxes([row_group])
        && !is_nan(&maximum, kind)
        && !may_hold_nan
    {
        bounds.max = Some(maximum);
    }
    Some(bounds)
}

/// Whether the single value of `bound` is NaN.
fn is_nan(bound: &ArrayRef, kind: Kind) -> bool {
    kind == Kind::Float && to_floats(bound)[0].is_nan()
}

#[cfg(test)]
mod tests {
    use super::Comparison::*;
    use super::*;

    const ALL: [Comparison; 5] = [Signed, Unsigned, Float, Bytes, FixedBytes];

    fn trusted(created_by: &str) -> Vec<Comparison> {
        let writer = Writer::parse(created_by);
        let mut comparisons = ALL.to_vec();
        comparisons.retain(|&comparison| writer.is_trusted_for(comparison));
        comparisons
    }

    #[test]
    fn a_known_writer_is_trusted_from_the_release_that_is_right() {
        assert_eq!(trusted("parquet-mr version 1.13.1 (build db41831)"), ALL);
        assert_eq!(trusted("parquet-mr version 1.8.1 (build 4aba4)"), [Signed]);
        assert_eq!(
            trusted("parquet-cpp-arrow version 5.0.0"),
            [Signed, Unsigned, Float, FixedBytes]
        );
        assert_eq!(trusted("parquet-cpp version 1.5.1-SNAPSHOT"), [Signed]);
        assert_eq!(trusted("parquet-rs version 4.0.0"), []);
        assert_eq!(trusted("Polars"), [Signed]);
    }

    #[test]
    fn an_unknown_writer_is_never_trusted() {
        for created_by in [
            "fastparquet-python version 2024.11.0 (build 0)",
            "parquet-mr-fork version 9.0",
            "",
            " version ",
        ] {
            assert_eq!(trusted(created_by), []);
        }
    }
}
