//! `paper`: regenerates the tables and figures of Whitnall and Oswald's *A Cautionary Note Regarding the
//! Usage of Leakage Detection Tests in Security Evaluation*, each beside what the paper prints.

mod exhibit;
mod measured;
mod moments;
mod multiplicity;
mod multivariate;

use std::path::PathBuf;

pub use exhibit::{Basis, Chart, Curve, Exhibit, Grid, Mark, Value};
use serde::{Deserialize, Serialize};
use sidelight_targets::Target;
use sidelight_traces::Capture;

use self::measured::Measured;
use crate::data::Data;
use crate::{Context, Error, Result};

/// The paper's running example: 30 leaks of d = 0.04 among 1,400 points, at two levels.
const EFFECT: f64 = 0.04;
const LEAKS: usize = 30;
const POINTS: usize = 1400;
const LEVELS: [f64; 2] = [0.05, 1e-5];

/// Every exhibit, in the paper's order.
const ORDER: &str =
    "f1 t1 t2 f2 f3 f4 f5 f6 f7 f8 f9 t3 f10 f11 t4 f12 t5 f13 f14 t6 f15 f16 f17 f18 f19 f20";

// What to regenerate, and from what. A doc comment here would replace the command's help.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
#[command(mut_arg("traces", |files| files.required(false)
    .help("AES traces with their key, in place of the authors' unpublished ones [default: a simulated stand-in]")))]
pub struct Paper {
    /// Only these exhibits: f7 is Figure 7 and t2 is Table 2
    #[arg(long, value_delimiter = ',', value_name = "f7,t2")]
    pub only: Vec<String>,
    /// Figure 8's toggle counts: a file of 256 numbers [default: a nonlinear stand-in]
    #[arg(long, value_name = "FILE")]
    pub table: Option<PathBuf>,
    /// The intermediate value that the traces leak
    #[arg(long, default_value_t, value_name = "NAME")]
    pub target: Target,
    /// The same seed gives the same page
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    #[command(flatten)]
    pub data: Data,
}

/// The result of [`paper`].
#[derive(Clone, Debug, Serialize)]
pub struct Reproduction {
    /// The version of this layout.
    pub format: u32,
    /// The values that should round to what the paper prints.
    pub compared: usize,
    /// Those that do.
    pub agreeing: usize,
    /// The tables and figures, in the paper's order.
    pub exhibits: Vec<Exhibit>,
    /// What was decided or noticed while opening the traces.
    pub notes: Vec<String>,
    /// What was asked for.
    pub run: Paper,
}

/// Regenerates the paper.
pub fn paper(run: &Paper, context: &Context) -> Result<Reproduction> {
    let own = (run.data != Data::default()).then(|| run.data.open()).transpose()?;
    paper_on(run, own, context)
}

/// Regenerates the paper, with a capture that is already open in place of the authors' traces.
pub fn paper_on(run: &Paper, own: Option<Capture>, context: &Context) -> Result<Reproduction> {
    let is_asked = |code: &str| run.only.iter().any(|asked| asked.eq_ignore_ascii_case(code));
    if let Some(unknown) =
        run.only.iter().find(|asked| !ORDER.split(' ').any(|code| asked.eq_ignore_ascii_case(code)))
    {
        return Err(Error::Request(format!(
            "--only {unknown}: the paper has figures f1 to f20 and tables t1 to t6"
        )));
    }
    let wanted: Vec<&str> = ORDER.split(' ').filter(|code| run.only.is_empty() || is_asked(code)).collect();
    let table = run.table.as_deref().map(crate::simulate::read_table).transpose()?;
    let (seed, silent) = (run.seed, Context { progress: &(), ..*context });
    let notes = own.as_ref().map(|capture| capture.notes.clone()).unwrap_or_default();
    let mut made: Vec<Exhibit> = Vec::new();
    let mut exhibits = Vec::new();
    context.progress.start("Regenerating", wanted.len() as u64);
    for code in wanted {
        let name = format!("{} {}", if code.starts_with('t') { "Table" } else { "Figure" }, &code[1..]);
        context.progress.status(&name);
        let measured = || -> Result<Measured> {
            let (capture, basis) = own.clone().map_or_else(
                || measured::stand_in(seed).map(|capture| (capture, Basis::StandIn)),
                |own| Ok((own, Basis::Own)),
            )?;
            Ok(Measured { capture, basis, seed, target: run.target.clone(), context: &silent })
        };
        // Some exhibits come several from one analysis, and wait here for their turn.
        if !made.iter().any(|exhibit| exhibit.name == name) {
            made.extend(match code {
                "f1" | "t1" => measured()?.effects()?,
                "f2" | "f3" => measured()?.corrections()?,
                "t3" | "f10" | "f11" | "t4" => measured()?.clusters()?,
                "t2" => vec![multiplicity::table_2()],
                "f4" => vec![multiplicity::figure_4()],
                "f5" => vec![multiplicity::figure_5()],
                "f6" => vec![multiplicity::figure_6()],
                "f7" => vec![multiplicity::figure_7(seed)?],
                "f8" => vec![moments::figure_8(table.as_deref(), seed, &silent)?],
                "f9" => vec![multivariate::figure_9()],
                "f12" => vec![moments::figure_12()],
                "t5" => vec![moments::table_5()],
                "f13" => vec![moments::figure_13(seed)],
                "f14" => vec![multiplicity::figure_14()],
                "t6" => vec![multivariate::table_6()],
                _ => vec![multivariate::scenario(code[1..].parse().expect("the codes end in a number"))],
            });
        }
        exhibits.extend(made.extract_if(.., |exhibit| exhibit.name == name));
        context.progress.advance(1);
    }
    let verdicts: Vec<bool> =
        exhibits.iter().flat_map(Exhibit::all_values).filter_map(|value| value.agrees).collect();
    let agreeing = verdicts.iter().filter(|&&agrees| agrees).count();
    Ok(Reproduction { format: 1, compared: verdicts.len(), agreeing, exhibits, notes, run: run.clone() })
}
