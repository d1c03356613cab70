//! How far a long read has come, on standard error if that is a terminal.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Anything quicker needs no bar.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub(super) struct Watched<R> {
    input: R,
    pub bar: ProgressBar,
    quiet_since: Option<Instant>,
}

impl<R> Watched<R> {
    pub fn new(name: &str, input: R, bytes: Option<u64>) -> Self {
        let template = match bytes {
            Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left",
            None => "{msg} {bytes}, {bytes_per_sec}",
        };
        let bar = ProgressBar::with_draw_target(bytes, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_message(super::print::visible(name).into_owned())
            .with_finish(ProgressFinish::AndClear);
        Self { input, bar, quiet_since: Some(Instant::now()) }
    }
}

impl Watched<File> {
    pub fn file(name: &str, file: File) -> Self {
        let bytes = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        Self::new(name, file, bytes)
    }
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.quiet_since.take_if(|since| since.elapsed() > QUIET_TIME).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.input.read(buffer).inspect(|bytes| self.bar.inc(*bytes as u64))
    }
}
