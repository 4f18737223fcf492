//! `cachectl`, a command line over [`cache_core::fleet`].

mod arguments;
mod change;
mod connection;
mod doctor;
mod output;
mod pods;
mod statements;
mod stats;
mod target;
mod watch;

use std::process::ExitCode;

use cache_core::Mode;
use cache_core::fleet::Fleet;
use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::change::Invalidation;
use crate::output::{Outcome, Output};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output { is_json: arguments.json };
    match connect_and_run(arguments, output).await {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Unconfirmed) => ExitCode::from(3),
        Err(error) => {
            output.error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn connect_and_run(arguments: Arguments, output: Output) -> anyhow::Result<Outcome> {
    let cache = arguments.connection.open()?;
    let fleet = cache.fleet().timeout(arguments.timeout).force(arguments.force);
    let outcome = run(arguments.command, &fleet, &arguments.connection.namespace, output).await;
    cache.shutdown().await;
    outcome
}

async fn run(command: Command, fleet: &Fleet, namespace: &str, output: Output) -> anyhow::Result<Outcome> {
    match command {
        Command::Pods => pods::run(fleet, output).await,
        Command::Stats { name } => stats::run(fleet, name.as_deref(), output).await,
        Command::Statements => statements::run(fleet, output).await,
        Command::Purge { target } => change::invalidate(fleet, Invalidation::Purge, &target, namespace, output).await,
        Command::Stale { target } => change::invalidate(fleet, Invalidation::Stale, &target, namespace, output).await,
        Command::Off(switched) => change::set_mode(fleet, switched.name(), Mode::Off, output).await,
        Command::Shadow(switched) => change::set_mode(fleet, switched.name(), Mode::Shadow, output).await,
        Command::On(switched) => change::set_mode(fleet, switched.name(), Mode::On, output).await,
        Command::Verify { share, switched } => change::set_verify(fleet, switched.name(), share.0, output).await,
        Command::Watch { tags } => watch::run(fleet, &tags, output).await,
        Command::Doctor => doctor::run(fleet, output).await,
    }
}
