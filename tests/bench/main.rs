//! `make bench`: what a cell costs, beside the same work without one.
//!
//! Arguments choose the rows whose names hold one of them. The exit status is
//! 1 if a row misses its target. A sample that fails is a panic.

mod fixture;
mod rows;
mod table;
mod timing;

use std::process::ExitCode;

use rows::ROWS;

fn main() -> ExitCode {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let chosen: Vec<_> = ROWS.iter().filter(|row| is_chosen(row.name)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
        eprintln!("no row has such a name; there are {}", names.join(", "));
        return ExitCode::from(2);
    }
    println!("{}\n\n{}", table::machine(), table::HEADING);
    let mut missed = Vec::new();
    for row in chosen {
        let figure = (row.measure)();
        println!("{}", table::line(row, &figure));
        missed.extend(row.at_most.filter(|&most| figure.score() > most).map(|_| row.name));
    }
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("\nmissed: {}", missed.join(", "));
    ExitCode::FAILURE
}
