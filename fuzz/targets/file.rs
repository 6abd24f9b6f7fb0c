//! Any bytes as a source file, in the format that they look most like.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = match bytes {
        [b'P', b'K', ..] => "x.npz",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "x.safetensors",
        [0x89, b'H', b'D', b'F', ..] => "x.h5",
        [b'C', b'D', b'F', ..] => "x.nc",
        [b'{', ..] => "x.jsonl",
        [b'a'..=b'z', ..] => "x.csv",
        _ => "x.arrow",
    };
    slicewire::fuzzing::file(name, bytes);
});
