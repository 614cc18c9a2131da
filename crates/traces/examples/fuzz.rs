//! Feeds one parser damaged files for some time: `fuzz PARSER SECONDS [SEED]`.
//!
//! A panic, a file that takes over five seconds of processor time, or a peak of over 256 MB ends the run,
//! and leaves the file that did it. Time and memory are read from Linux's `/proc`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use support::{encode, mutate};

static FILES: AtomicU64 = AtomicU64::new(0);

/// The process's user and system time in seconds.
fn processor_time() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").expect("this is Linux");
    stat.split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
}

fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this is Linux");
    let kilobytes = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    kilobytes.and_then(|number| number.parse::<u64>().ok()).expect("the peak is listed") / 1000
}

fn watch_for_hangs() {
    let mut last = (0, 0.0);
    loop {
        std::thread::sleep(Duration::from_millis(200));
        let now = (FILES.load(Ordering::Relaxed), processor_time());
        if now.0 != last.0 {
            last = now;
        } else if now.1 > last.1 + 5.0 {
            eprintln!("hang");
            std::process::exit(1);
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
    let (Some(parser), Some(seconds)) = (arguments.first(), number(1)) else {
        return eprintln!("usage: fuzz PARSER SECONDS [SEED], with a parser among {:?}", encode::PARSERS);
    };
    let folder = tempfile::tempdir().expect("there is a temporary folder").keep();
    let path = folder.join(format!("input.{parser}"));
    let mut file = std::fs::File::create(&path).expect("the folder is writable");
    eprintln!("the current input is {}", path.display());
    rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .use_current_thread()
        .build_global()
        .expect("there is no pool yet");
    std::thread::spawn(watch_for_hangs);
    let (mut rng, mut read) = (Xoshiro256PlusPlus::seed_from_u64(number(2).unwrap_or(0)), 0);
    while processor_time() < seconds as f64 {
        let encode::Encoded { bytes: sound, values } = encode::random(parser, &mut rng);
        let mut start = sound.clone();
        for round in 0..64 {
            let mut bytes = if round % 8 == 0 { sound.clone() } else { start.clone() };
            mutate::mutate(&mut bytes, &mut rng);
            file.rewind()
                .and_then(|()| file.write_all(&bytes))
                .and_then(|()| file.set_len(bytes.len() as u64))
                .expect("there is room");
            // Damage that still reads is built upon, which leads deeper into the parser.
            if mutate::exercise(parser, &path) {
                (start, read) = (bytes, read + 1);
            }
            FILES.fetch_add(1, Ordering::Relaxed);
        }
        assert!(peak_megabytes() < 256, "runaway allocation, from a set of {:?}", values.dim());
    }
    std::fs::remove_dir_all(folder).expect("the folder is ours");
    let files = FILES.load(Ordering::Relaxed);
    println!(
        "{parser}: {files} files ({read} read) in {:.0} s of processor time, peak {} MB",
        processor_time(),
        peak_megabytes()
    );
}
