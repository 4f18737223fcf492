//! Tells the present load what a statement depends on, or why it must not be stored.

use std::sync::Arc;

use cache_core::feed::{Load, WeakLoad};

use super::analyst::Analysed;
use super::db::Db;
use super::{Error, Executor, PgConnection, PgRow, Query, Row, code_of};
use crate::analysis::{Cause, Findings, Plan};
use crate::settings::{Session, Settings};
use crate::text::{Verb, without_values};

/// The columns of a probe before its hashes.
const FIXED_COLUMNS: usize = 4;

/// A statement in a load, whose dependencies only the probe has yet to find.
pub(super) struct Reading {
    load: Load,
    analysed: Arc<Analysed>,
    settings: Arc<Settings>,
}

impl Reading {
    /// `None` outside a load, and if the load has been refused. `began_in` is given in a transaction.
    pub async fn of(db: &Db, query: &Query<'_>, began_in: Option<&WeakLoad>) -> Option<Self> {
        let (load, is_on_other_task) = db.load()?;
        let verb = Verb::of(query.text());
        // Such a task is mostly one that nobody waits for, as when it counts a visit.
        if is_on_other_task && verb != Verb::Query {
            return None;
        }
        load.uses(db.settings.facets());
        let cause = match verb {
            _ if began_in.is_some_and(|began_in| !began_in.is(&load)) => Cause::Transaction,
            Verb::Other => Cause::NoQuery,
            Verb::Change => Cause::Writes,
            Verb::Query if !load.is_reached_by(&db.shared.follower) => Cause::OtherCache,
            Verb::Query => {
                let analysed = Box::pin(db.shared.analyst.analysis_of(db, query)).await;
                return Self { load, analysed, settings: Arc::clone(&db.settings) }.unless_refused();
            }
        };
        refuse(&load, &without_values(query.text()), &cause);
        None
    }

    fn unless_refused(self) -> Option<Self> {
        let analysis = &self.analysed.analysis;
        if analysis.is_private {
            self.load.keep_private();
        }
        match (analysis.settings.iter().find(|name| !self.settings.has(name)), &analysis.plan) {
            (Some(lacking), _) => self.refuse(&Cause::Setting(lacking.clone())),
            (None, Err(cause)) => self.refuse(cause),
            (None, Ok(_)) => return Some(self),
        }
        None
    }

    fn plan(&self) -> &Plan {
        self.analysed.analysis.plan.as_ref().expect("a reading is made only of a statement that has a plan")
    }

    pub fn needs_primary(&self) -> bool {
        self.plan().needs_primary
    }

    /// Says whether the probe has run without an error.
    pub async fn probe_or_refuse(&self, connection: &mut PgConnection, query: &Query<'_>) -> bool {
        let probed = self.probe(connection, query).await;
        match &probed {
            Ok(true) => {}
            Ok(false) => self.refuse(&Cause::Session),
            Err(error) => self.refuse(&code_of(error).map_or(Cause::Unanswered, Cause::Failed)),
        }
        probed.is_ok()
    }

    /// Gives the load its tags, unless the connection is not what the key says. Call it on the connection of the query.
    pub async fn probe(&self, connection: &mut PgConnection, query: &Query<'_>) -> Result<bool, Error> {
        let plan = self.plan();
        let row = connection.fetch_one(Query::new(&plan.probe, query.arguments.clone(), query.is_persistent)).await?;
        let session = Session::try_from(row.try_get::<Vec<String>, _>(1)?);
        if !row.try_get::<bool, _>(2)? || !session.is_ok_and(|session| self.settings.explain(&session)) {
            return Ok(false);
        }
        // A pooler that mixes up prepared statements can run another client's.
        let is_ours = row.try_get::<&str, _>(0)? == self.analysed.id;
        let reads = plan.reads(&findings_in(&row)?, self.load.room_for_tags()).filter(|_| is_ours);
        let reads = reads.ok_or_else(|| Error::Protocol("the probe's answer is another statement's".into()))?;
        self.load.depends_on(&reads.tags);
        if !reads.whole_tables.is_empty() {
            self.load.note_whole_table(&self.analysed.text, &reads.whole_tables);
        }
        Ok(true)
    }

    fn refuse(&self, cause: &Cause) {
        refuse(&self.load, &self.analysed.text, cause);
    }
}

fn findings_in(row: &PgRow) -> Result<Findings, Error> {
    let hashes = (FIXED_COLUMNS..row.len()).map(|index| row.try_get(index)).collect::<Result<_, _>>()?;
    Ok(Findings { flags: row.try_get(FIXED_COLUMNS - 1)?, hashes })
}

fn refuse(load: &Load, statement: &str, cause: &Cause) {
    load.refuse(statement, &cause.to_string());
    if cause.is_private() {
        load.keep_private();
    }
}
