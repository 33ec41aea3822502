//! The progress bar. It is drawn on stderr, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

pub struct Progress(ProgressBar);

impl Default for Progress {
    fn default() -> Self {
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(250));
        Self(bar)
    }
}

impl Progress {
    /// A step of unknown length.
    pub fn step(&self, what: impl Into<String>) {
        self.show(style("{spinner} {msg}"), what.into());
    }

    /// A step that lasts `length`. Its bar moves by itself.
    pub fn timed(&self, what: impl Into<String>, length: Duration) {
        const WIDTH: usize = 30;
        let clock = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let elapsed = state.elapsed().min(length);
            let done = "=".repeat((elapsed.div_duration_f64(length) * WIDTH as f64) as usize);
            let _ = write!(out, "[{done:WIDTH$}] {}/{} s", elapsed.as_secs(), length.as_secs());
        };
        self.show(style("{spinner} {clock} {msg}").with_key("clock", clock), what.into());
    }

    fn show(&self, style: ProgressStyle, message: String) {
        self.0.reset_elapsed();
        self.0.set_style(style);
        self.0.set_message(message);
    }
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates above are valid")
}
