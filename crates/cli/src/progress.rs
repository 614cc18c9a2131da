//! A progress bar on stderr, drawn only on a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

pub struct Bar(ProgressBar);

impl Default for Bar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {eta} left  {wide_msg}")
            .expect("the template is well formed");
        Self(ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style))
    }
}

impl Bar {
    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl sidelight::Progress for Bar {
    fn start(&self, stage: &str, total: u64) {
        self.0.reset();
        self.0.set_length(total);
        self.0.set_prefix(stage.to_owned());
    }

    fn advance(&self, units: u64) {
        self.0.inc(units);
    }

    fn status(&self, text: &str) {
        self.0.set_message(text.to_owned());
    }
}
