//! What a `Db`'s answers depend on besides the data: its database, its role and its settings.

use std::collections::BTreeMap;

use cache_core::feed::Facet;

use crate::text::{identifier, literal};

/// A connection's role, search path and time zone. A pool's hooks can change them out of the cache's sight.
pub(crate) type Session = [String; 3];
pub(crate) const SESSION_SQL: &str =
    "ARRAY[current_user::text, current_setting('search_path'), current_setting('TimeZone')]";

/// The settings that change each part of a [`Session`].
const SESSION_SETTINGS: [&[&str]; 3] = [&["role", "session_authorization"], &["search_path"], &["timezone"]];

#[derive(Clone)]
pub(crate) struct Settings {
    /// Tells the database and the pool's way to it from any other.
    place: String,
    session: Session,
    /// By their names in lower case.
    values: BTreeMap<String, String>,
    /// The source, and then one for each setting of the user's own.
    facets: Vec<Facet>,
    /// The statements that make the settings in a transaction. Each begins with a semicolon.
    sql: String,
}

impl Settings {
    pub fn new(place: String, session: Session) -> Self {
        Self { place, session, values: BTreeMap::new(), facets: Vec::new(), sql: String::new() }.completed()
    }

    pub fn with(&self, name: &str, value: String) -> Self {
        let mut settings = self.clone();
        settings.values.insert(name.trim().to_ascii_lowercase(), value);
        settings.completed()
    }

    fn completed(mut self) -> Self {
        // PostgreSQL's own settings have no dot. They can change what any statement means, so they count as the role does.
        let keyed = || self.values.iter().filter(|(name, _)| is_keyed(name)).map(|(name, value)| [&**name, &**value]);
        let built_in = keyed().filter(|[name, _]| !name.contains('.')).flatten();
        let source = Facet::of([&self.place].into_iter().chain(&self.session).map(String::as_str).chain(built_in));
        self.facets =
            [source].into_iter().chain(keyed().filter(|[name, _]| name.contains('.')).map(Facet::of)).collect();
        self.sql = self.values.iter().map(|(name, value)| set_local(name, value)).collect();
        self
    }

    #[inline]
    pub fn facets(&self) -> &[Facet] {
        &self.facets
    }

    /// The database, the role and PostgreSQL's own settings.
    pub fn source(&self) -> Facet {
        self.facets[0]
    }

    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether the key has this setting's value.
    pub fn has(&self, name: &str) -> bool {
        let is_in_session = SESSION_SETTINGS[1..].iter().any(|names| names.contains(&name));
        is_in_session || (is_keyed(name) && self.values.contains_key(name))
    }

    pub fn pool_role(&self) -> &str {
        &self.session[0]
    }

    /// Whether a connection with these settings made is what the key says.
    pub fn explain(&self, found: &Session) -> bool {
        let is_set = |part: usize| SESSION_SETTINGS[part].iter().any(|name| self.values.contains_key(*name));
        (0..found.len()).all(|part| is_set(part) || found[part] == self.session[part])
    }
}

/// The others cannot change an answer.
fn is_keyed(name: &str) -> bool {
    name.contains('.') || !(name.ends_with("_timeout") || ["application_name", "work_mem"].contains(&name))
}

/// `SET` takes no snapshot, so the user can still choose the isolation level.
fn set_local(name: &str, value: &str) -> String {
    let values = if name == "search_path" { schemas_in(value) } else { vec![value.to_owned()] };
    let name = Vec::from_iter(name.split('.').map(identifier)).join(".");
    format!("; SET LOCAL {name} = {}", Vec::from_iter(values.iter().map(|value| literal(value))).join(", "))
}

/// `SET` takes each schema of a path by itself, with its quotes taken off.
fn schemas_in(path: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = path.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let unquoted = |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => part.to_ascii_lowercase(),
    };
    parts.map(str::trim).map(unquoted).collect()
}
