//! Any bytes as a source file, in the format that they look most like.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = match bytes {
        [b'P', b'K', ..] => "x.npz",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "x.safetensors",
        _ => "x.arrow",
    };
    slicewire::fuzzing::file(name, bytes);
});
