//! Speed on one thread, as ratios to a copy, to `half` and `float8`, and to narrowcast's own
//! simpler cases.
//!
//! `cargo bench -p narrowcast -- WORD...` keeps the rows that contain one of the words.
//! `cargo bench -p narrowcast -- --matrix WORD...` sweeps types, modes, operands and layouts, and
//! keeps the cells that contain all of the words.
//! `NARROWCAST_ISA` picks the instruction set.

mod counts;
mod job;
mod matrix;
mod optim;
mod rows;

use std::time::{Duration, Instant};

use job::Job;

/// How long the two sides of a row take turns. The best turn of each counts.
const BUDGET: Duration = Duration::from_millis(700);

fn main() -> narrowcast::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, name] = &words[..]
        && flag == "--count"
    {
        println!("elements {}", counts::run(name).expect("a job that counts.rs names"));
        return Ok(());
    }
    println!("Instruction set: {}\n", narrowcast::Isa::from_env()?);
    if let Some(words) = words.strip_prefix(&["--matrix".to_owned()]) {
        return matrix::run(words);
    }
    println!("| Job | 10^9 elements/s | Against | Ratio |\n|---|--:|---|--:|");
    for row in rows::all() {
        if !words.is_empty() && !words.iter().any(|word| row.name.contains(word)) {
            continue;
        }
        let [ours, theirs] = best_rates((row.jobs)());
        println!("| {} | {ours:.2} | {} | {:.2} |", row.name, row.against, ours / theirs);
    }
    Ok(())
}

fn best_rates(mut jobs: [Job; 2]) -> [f64; 2] {
    let (start, mut best, mut turns) = (Instant::now(), [0f64; 2], 0);
    while turns < 3 || start.elapsed() < BUDGET {
        for (job, best) in jobs.iter_mut().zip(&mut best) {
            let repeats = ((1 << 20) / job.len).max(1);
            let turn = Instant::now();
            (0..repeats).for_each(|_| (job.run)());
            *best = best.max((job.len * repeats) as f64 / turn.elapsed().as_nanos() as f64);
        }
        turns += 1;
    }
    best
}
