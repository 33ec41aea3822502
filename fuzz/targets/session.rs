#![no_main]
libfuzzer_sys::fuzz_target!(|input: &str| holdover_fuzz::session::check(input));
