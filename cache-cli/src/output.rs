//! Prints a command's result as text or as JSON.

use std::fmt::Display;
use std::io::{self, Write};

use cache_core::fleet::{Pod, Setting, Survey};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Outcome {
    Done,
    /// The store has taken the job, but a pod has not confirmed it or has a problem.
    Unconfirmed,
}

impl Outcome {
    pub fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::Unconfirmed }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn print(self, json: &impl Serialize, text: impl Display) -> io::Result<()> {
        let line = if self.is_json { serde_json::to_string(json)? } else { text.to_string() };
        writeln!(io::stdout(), "{}", line.trim_end())
    }

    pub fn error(self, error: &anyhow::Error) {
        // The reader has had enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return;
        }
        if self.is_json {
            _ = self.print(&json!({ "error": format!("{error:#}") }), "");
        }
        eprintln!("error: {error:#}");
    }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0) as f32)
}

/// Why a pod has not confirmed. `None` if it has.
pub fn why_unconfirmed(pod: &Pod) -> Option<&str> {
    match &pod.status {
        _ if pod.has_confirmed() => None,
        None => Some("did not answer"),
        Some(status) => Some(status.problem.as_deref().unwrap_or("hears no invalidations")),
    }
}

/// A line for each thing that an operator has set.
pub fn settings(survey: &Survey) -> String {
    let line = |setting: &Setting| {
        let name = setting.name.as_deref().unwrap_or("the whole cache");
        let verify = setting.verify.map(|share| format!(", verify {}", percent(share))).unwrap_or_default();
        format!("Set for the fleet: {name} is {}{verify}\n", setting.mode)
    };
    survey.settings.iter().map(line).collect()
}
