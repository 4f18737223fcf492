//! k6 against catalog pods on Redis and PostgreSQL, judged by Prometheus. `tests/acceptance/run` runs it.

mod chart;
mod monitoring;
mod prometheus;
mod run;
mod verdict;

use std::path::PathBuf;

use anyhow::ensure;
use clap::Parser;
use comfy_table::{Table, presets};

use crate::run::{RUNS, Stack};
use crate::verdict::{Figures, Verdict};

/// Runs virtual users against the catalog, with and without protection and through Redis outages.
#[derive(Parser)]
struct Arguments {
    /// The catalog's executable
    #[arg(long, value_name = "FILE")]
    catalog: PathBuf,
    /// Where the chart goes
    #[arg(long, value_name = "FILE", default_value = "target/acceptance.svg")]
    chart: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let Arguments { catalog, chart } = Arguments::parse();
    let (mut stack, mut verdict, mut table) = (Stack::start(catalog)?, Verdict::default(), Table::new());
    table.load_preset(presets::ASCII_MARKDOWN).set_header(Figures::HEADER);
    let mut records = Vec::new();
    for (number, run) in RUNS.iter().enumerate() {
        eprintln!("[{}/{}] {}", number + 1, RUNS.len(), run.label);
        let record = stack.perform(run)?;
        table.add_row(verdict.judge(&stack.prometheus, &record)?.row(run));
        records.push(record);
    }
    println!("{table}\n");
    chart::draw(&chart, &stack.prometheus, [&records[0], &records[1]])?;
    monitoring::check(&stack.prometheus, &mut verdict)?;
    println!("{verdict}\nThe chart is {}", chart.display());
    ensure!(verdict.is_pass(), "the acceptance run failed");
    Ok(())
}
