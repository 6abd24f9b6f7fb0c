//! Any text as a ticket's `where`.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| slicewire::fuzzing::expression(text));
