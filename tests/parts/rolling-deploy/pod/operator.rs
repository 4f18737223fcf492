//! What `cachectl` of the pod's release would do.

use anyhow::{bail, ensure};
use cache_core::fleet::{Fleet, Severity, Target};
use cache_core::{CacheBuilder, Mode};

use crate::commands::PATIENCE;

/// An order fails unless every pod confirms it.
pub async fn run(builder: CacheBuilder, order: &[&str]) -> anyhow::Result<String> {
    let cache = builder.operator().build()?;
    let answer = give(cache.fleet().timeout(PATIENCE), order).await;
    cache.shutdown().await;
    answer
}

async fn give(fleet: Fleet, order: &[&str]) -> anyhow::Result<String> {
    let survey = match order {
        // It is forced, since a namespace is unknown until its first pod is listed.
        ["pods"] => {
            let survey = fleet.force(true).survey().await?;
            return Ok(survey.pods.iter().filter(|pod| pod.has_confirmed()).count().to_string());
        }
        ["loads", name] => return Ok(fleet.survey().await?.counts()[*name].loads_started.to_string()),
        ["problems"] => {
            let findings = fleet.doctor().await?;
            return Ok(format!("{:?}", Vec::from_iter(findings.iter().filter(|it| it.severity == Severity::Problem))));
        }
        ["purge", what @ ..] => fleet.purge(target(what)?).await?,
        ["mark", what @ ..] => fleet.mark_stale(target(what)?).await?,
        ["off", name] => fleet.set_name_mode(name, Mode::Off).await?,
        ["on", name] => fleet.set_name_mode(name, Mode::On).await?,
        ["verify", share] => fleet.set_verify(Some(share.parse()?)).await?,
        _ => bail!("unknown order {order:?}"),
    };
    ensure!(survey.is_confirmed(), "a pod did not confirm: {survey:?}");
    Ok("ok".to_owned())
}

fn target(words: &[&str]) -> anyhow::Result<Target> {
    Ok(match words {
        ["tag", tag] => Target::tags([*tag]),
        ["name", name] => Target::name(*name),
        ["namespace"] => Target::all(),
        _ => bail!("unknown target {words:?}"),
    })
}
