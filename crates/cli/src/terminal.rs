//! The command's own front: JSON or text on stdout, and progress and errors on stderr.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use serde::Serialize;
use sidelight::Progress;
use sidelight_report::View;

use crate::frame::{Frame, Front, Outcome};
use crate::progress::Bar;

pub struct Terminal<'a> {
    frame: Frame,
    bar: Bar,
    typed: &'a [OsString],
}

impl<'a> Terminal<'a> {
    pub fn new(frame: Frame, typed: &'a [OsString]) -> Self {
        Self { frame, bar: Bar::default(), typed }
    }

    /// Checks the shared flags, and sets up the threads.
    pub fn start(&self) -> Outcome<()> {
        self.frame.check()?;
        let threads = self.frame.threads.map_or(0, NonZeroUsize::get);
        Ok(rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?)
    }

    /// Prints an error, and gives its exit status.
    pub fn fail(&self, error: &dyn Error) -> u8 {
        self.bar.clear();
        let lines: Vec<_> = error.to_string().lines().map(sidelight_report::visible).collect();
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        2
    }
}

impl Front for Terminal<'_> {
    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn progress(&self) -> &dyn Progress {
        &self.bar
    }

    fn reproduction(&self) -> String {
        command_line(self.typed)
    }

    fn present(&self, result: impl Serialize + View) -> Outcome<()> {
        self.bar.clear();
        let Frame { json, report, .. } = &self.frame;
        let text = if *json { serde_json::to_string(&result)? } else { result.document().terminal() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            // A reader that has seen enough, as `head` has, is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(format!("stdout: {error}").into());
            }
            _ => {}
        }
        if let Some(path) = report.as_ref().filter(|_| !json) {
            let _ = writeln!(io::stderr(), "\nReport: {}", sidelight_report::visible(path.display()));
        }
        Ok(())
    }
}

/// The command as typed, quoted for a shell, with a key given in hex left out.
fn command_line(typed: &[OsString]) -> String {
    let mut words = vec!["sidelight".to_owned()];
    for argument in typed.iter().skip(1) {
        let word = argument.to_string_lossy();
        let is_secret = |value: &str| sidelight::data::is_literal_key(value);
        words.push(
            if words.last().is_some_and(|flag| flag.starts_with("--") && flag.ends_with("key"))
                && is_secret(&word)
            {
                "\"$KEY\"".to_owned()
            } else if let Some((flag, _)) =
                word.split_once('=').filter(|(flag, value)| flag.ends_with("key") && is_secret(value))
            {
                format!("{flag}=\"$KEY\"")
            } else {
                shell_words::quote(&word).into_owned()
            },
        );
    }
    words.join(" ")
}
