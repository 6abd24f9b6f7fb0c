//! Any bytes as a ticket.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| slicewire::fuzzing::ticket(bytes));
