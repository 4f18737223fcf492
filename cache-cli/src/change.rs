//! The commands that change something, and report which pods confirmed it.

use std::io;

use anyhow::ensure;
use cache_core::Mode;
use cache_core::fleet::{Fleet, Survey};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Outcome, Output};
use crate::target::TargetArguments;

const SHOWN_TEMPLATES: usize = 8;

#[derive(Clone, Copy)]
pub enum Invalidation {
    Purge,
    Stale,
}

#[derive(Serialize)]
struct Unconfirmed<'a> {
    pod: &'a str,
    reason: &'a str,
}

pub async fn invalidate(
    fleet: &Fleet,
    invalidation: Invalidation,
    target: &TargetArguments,
    namespace: &str,
    output: Output,
) -> anyhow::Result<Outcome> {
    if matches!(target, TargetArguments::All { yes: false }) {
        let pods = fleet.survey().await?.pods.len();
        ask_to_confirm(format!("Every entry of `{namespace}`, in {pods} pods, will have to be loaded again.")).await?;
    }
    // It is not refused, since a tag may really have a star in it.
    if matches!(target, TargetArguments::Tag { tags } if tags.iter().any(|tag| tag.contains('*'))) {
        eprintln!(
            "warning: a tag is not a pattern, so `*` matches only itself. Use `name` for all entries of a function"
        );
    }
    let (survey, verb) = match invalidation {
        Invalidation::Purge => (fleet.purge(target.to_target()).await?, "Purged"),
        Invalidation::Stale => (fleet.mark_stale(target.to_target()).await?, "Marked as stale:"),
    };
    if let TargetArguments::Tag { tags } = target {
        warn_of_unknown(tags, &survey);
    }
    let what = survey.name.clone().unwrap_or_else(|| target.to_string());
    report(&format!("{verb} {what}"), &survey, output)
}

/// A purge cannot tell whether any entry had the tag, so a misspelt one would look like a success.
fn warn_of_unknown(tags: &[String], survey: &Survey) {
    let templates = Vec::from_iter(survey.templates().into_iter().take(SHOWN_TEMPLATES));
    let known = if templates.is_empty() { String::new() } else { format!(", such as {}", templates.join(", ")) };
    for tag in tags.iter().filter(|tag| !survey.has_template_for(tag)) {
        eprintln!(
            "warning: `{tag}` matches no template that the pods know{known}. Only an entry that was given it by hand can have it"
        );
    }
}

pub async fn set_mode(fleet: &Fleet, name: Option<&str>, mode: Mode, output: Output) -> anyhow::Result<Outcome> {
    let survey = match name {
        Some(name) => fleet.set_name_mode(name, mode).await?,
        None => fleet.set_mode(mode).await?,
    };
    report(&format!("Set {} to {mode}", switched(&survey)), &survey, output)
}

pub async fn set_verify(
    fleet: &Fleet,
    name: Option<&str>,
    share: Option<f64>,
    output: Output,
) -> anyhow::Result<Outcome> {
    let survey = match name {
        Some(name) => fleet.set_name_verify(name, share).await?,
        None => fleet.set_verify(share).await?,
    };
    let share = share.map_or_else(|| "what the code says".to_owned(), output::percent);
    report(&format!("Set `verify` for {} to {share}", switched(&survey)), &survey, output)
}

fn switched(survey: &Survey) -> &str {
    survey.name.as_deref().unwrap_or("the whole cache")
}

async fn ask_to_confirm(warning: String) -> anyhow::Result<()> {
    eprint!("{warning} Go on? [y/N] ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    let is_yes = answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"));
    ensure!(is_yes, "nothing was done. Answer yes, or pass --yes");
    Ok(())
}

fn report(done: &str, survey: &Survey, output: Output) -> anyhow::Result<Outcome> {
    let unconfirmed = survey.pods.iter().filter_map(|pod| {
        let reason = output::why_unconfirmed(pod)?;
        Some(Unconfirmed { pod: pod.label(), reason })
    });
    let unconfirmed = Vec::from_iter(unconfirmed);
    let pods = survey.pods.len();
    let confirmed = pods - unconfirmed.len();

    let mut text = format!("{done}. {confirmed} of {pods} pods confirmed.\n");
    text.extend(unconfirmed.iter().map(|Unconfirmed { pod, reason }| format!("Not confirmed by {pod}: {reason}\n")));
    text += &output::settings(survey);
    let json = json!({
        "name": survey.name,
        "pods": pods,
        "confirmed": confirmed,
        "unconfirmed": unconfirmed,
        "settings": survey.settings,
    });
    // The change is made, so the exit status must not say otherwise.
    if let Err(error) = output.print(&json, text) {
        eprintln!("warning: the result cannot be printed: {error}");
    }
    Ok(Outcome::done_if(unconfirmed.is_empty()))
}
