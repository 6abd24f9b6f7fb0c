//! Any bytes as pickled Ray metadata.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| slicewire::fuzzing::pickle(bytes));
