//! Times one attack step on arrays in memory, for `benchmarks/attack.py`: `attack_timing STEP FOLDER`.
//!
//! Prints the best of several runs in seconds, and a number by which to check the result.

use std::error::Error;
use std::path::Path;

use std::time::Instant;

use ndarray::Array2;

use sidelight::data::Data;
use sidelight::traces::{Batch, Capture, Sample};
use sidelight_attack::templates::{Lda, Problem};
use sidelight_attack::{Orderings, Scores, key_rank};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn open(path: &Path) -> Outcome<Capture<'static>> {
    Ok(Data { traces: vec![path.to_owned()], ..Data::default() }.open()?)
}

fn whole<T: Sample>(capture: &Capture) -> Outcome<Array2<T>> {
    let batch = capture.traces.read(0..capture.traces.traces(), 0..capture.traces.samples())?;
    Ok(T::view(&batch).ok_or("the array has another type")?.to_owned())
}

fn time(mut work: impl FnMut() -> Outcome<f64>) -> Outcome<()> {
    let (begun, mut best, mut check, mut runs) = (Instant::now(), f64::MAX, 0.0, 0);
    while runs < 3 || begun.elapsed().as_secs_f64() < 0.3 {
        let start = Instant::now();
        check = work()?;
        (best, runs) = (best.min(start.elapsed().as_secs_f64()), runs + 1);
    }
    println!("{best} {check}");
    Ok(())
}

/// Each byte of the plaintext is a label, and has its own equal share of the samples as points.
fn lda(capture: Capture) -> Outcome<()> {
    let (traces, labels) = (Batch::from(whole::<i16>(&capture)?), capture.plaintext.ok_or("no labels")?);
    let (points, levels): (Vec<_>, _) = ((0..traces.columns()).collect(), [0.0; 256]);
    time(|| {
        let labels: Vec<Vec<u8>> = labels.columns().into_iter().map(|column| column.to_vec()).collect();
        let shares = points.chunks(points.len() / labels.len()).zip(&labels);
        let problems: Vec<_> =
            shares.map(|(points, labels)| Problem { points, labels, levels: &levels }).collect();
        let scores = Lda::fit(&traces, &problems, Some(4), Default::default())?[0]
            .log_likelihoods(&traces.slice(0..1, 0..points.len()))?;
        Ok(f64::from(scores[(0, 1)] - scores[(0, 0)]))
    })
}

fn main() -> Outcome<()> {
    let [step, folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: attack_timing lda|rank|guessing FOLDER".into());
    };
    let capture = open(&Path::new(folder).join("traces.npy"))?;
    match step.as_str() {
        "lda" => lda(capture),
        "rank" => {
            let scores: Vec<Vec<f64>> =
                whole::<f64>(&capture)?.outer_iter().map(|row| row.to_vec()).collect();
            (0..2).try_for_each(|end| time(|| Ok(key_rank(&scores, &vec![0; scores.len()], 1.0)[end])))
        }
        _ => {
            let scores = whole::<f32>(&capture)?;
            time(|| Ok(Scores::new(scores.clone()).guessing(0, &Orderings::default()).guessing_entropy[9]))
        }
    }
}
