//! libFuzzer's entry point, for the target that `BARROW_FUZZ_TARGET` names.

#![no_main]

use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

use barrow_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("BARROW_FUZZ_TARGET").expect("BARROW_FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});
static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn start() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).unwrap();
    }
    // A panic on any thread is a finding, even if it is caught. Keeping one input for each place,
    // and going on, lets the fuzzer get past the first.
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().unwrap();
        let file = Path::new(place.file()).file_stem().unwrap().display();
        let path = format!("findings/panic-{file}-{}", place.line());
        if !Path::new(&path).exists() {
            fs::write(&path, &*INPUT.lock().unwrap()).unwrap();
            fs::write(format!("{path}.txt"), format!("{panic}\n")).unwrap();
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    input.clone_into(&mut INPUT.lock().unwrap());
    let _ = panic::catch_unwind(|| (TARGET.run)(input));
});
