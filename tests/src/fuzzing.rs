//! The fuzz targets, on their seeds and on each input that once made one of them fail.

use std::fs;
use std::path::Path;

use barrow_fuzz::TARGETS;

#[test]
fn seeds_and_past_findings_pass() {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/kept").read_dir().unwrap();
    let kept: Vec<_> = kept.map(Result::unwrap).collect();
    for target in &TARGETS {
        (target.seeds)().iter().for_each(|seed| (target.run)(seed));
        for input in
            kept.iter().filter(|it| it.file_name().to_string_lossy().starts_with(target.name))
        {
            (target.run)(&fs::read(input.path()).unwrap());
        }
    }
}
