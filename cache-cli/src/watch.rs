//! `cachectl watch`

use std::pin::pin;
use std::time::SystemTime;

use cache_core::fleet::{Event, Fleet, Scope};
use serde::Serialize;

use crate::output::{Outcome, Output};

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    #[serde(flatten)]
    event: &'a Event,
    /// The tag's text, if it is one of those that were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<&'a str>,
}

pub async fn run(fleet: &Fleet, tags: &[String], output: Output) -> anyhow::Result<Outcome> {
    let known = Vec::from_iter(tags.iter().map(|tag| (Scope::of_tag(tag), tag.as_str())));
    let mut watch = fleet.watch().await?;
    let mut interrupted = pin!(tokio::signal::ctrl_c());
    eprintln!("Watching. Press Ctrl-C to stop.");
    loop {
        let event = tokio::select! {
            event = watch.next() => event,
            result = &mut interrupted => return Ok(result.map(|()| Outcome::Done)?),
        };
        let Some(event) = event else { return Ok(Outcome::Done) };
        let (verb, scope) = match &event {
            Event::Purge { scope, .. } => ("purge", Some(scope)),
            Event::Stale { scope, .. } => ("stale", Some(scope)),
            _ => ("gap", None),
        };
        let tag = known.iter().find(|(known, _)| Some(known) == scope).map(|(_, tag)| *tag);
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let text = format!("{time} {verb} {}", describe(scope, tag));
        output.print(&Line { time, event: &event, tag }, text)?;
    }
}

fn describe(scope: Option<&Scope>, tag: Option<&str>) -> String {
    match scope {
        Some(Scope::Tag { digest, .. }) => format!("tag {}", tag.unwrap_or(digest)),
        Some(Scope::Key { name, digest, .. }) => format!("key {name} {digest}"),
        Some(Scope::Name { name, .. }) => format!("name {name}"),
        Some(_) => "all".to_owned(),
        None => "(some invalidations may not be shown)".to_owned(),
    }
}
