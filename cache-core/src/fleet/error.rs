use crate::error::Error;
use crate::remote::Outage;

/// Why an operation on a [`Fleet`](super::Fleet) was not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The store did not answer, or a setting cannot be used.
    #[error(transparent)]
    Cache(#[from] Error),

    /// The namespace has no live pod.
    #[error("no pod is in the namespace `{namespace}`; {}", list_namespaces(known.as_deref()))]
    #[non_exhaustive]
    UnknownNamespace {
        /// The one that was asked for.
        namespace: String,
        /// The store's other namespaces. `None` if it does not say.
        known: Option<Vec<String>>,
    },

    /// No pod has a function, layer or `Named` with this name.
    #[error("no pod knows the name `{name}`; {}", list_names(known, *unanswered))]
    #[non_exhaustive]
    UnknownName {
        /// The one that was asked for.
        name: String,
        /// Those that pods know.
        known: Vec<String>,
        /// How many pods did not answer in time, and may know it.
        unanswered: usize,
    },

    /// Several names end like this one.
    #[error("`{name}` could be any of: {}", candidates.join(", "))]
    #[non_exhaustive]
    AmbiguousName {
        /// The one that was asked for.
        name: String,
        /// Their whole names.
        candidates: Vec<String>,
    },
}

impl From<Outage> for FleetError {
    fn from(outage: Outage) -> Self {
        Self::Cache(outage.into())
    }
}

fn list_names(known: &[String], unanswered: usize) -> String {
    let silent = format!("{unanswered} did not answer in time");
    let names = format!("the known names are: {}", known.join(", "));
    match (known, unanswered) {
        ([], 0) => "none has used a name yet".to_owned(),
        ([], _) => silent,
        (_, 0) => names,
        _ => format!("{silent}, and {names}"),
    }
}

fn list_namespaces(known: Option<&[String]>) -> String {
    match known {
        None => "the store does not say which others it has".to_owned(),
        Some([]) => "the store has no pod in any other either".to_owned(),
        Some(known) => format!("the known namespaces are: {}", known.join(", ")),
    }
}
