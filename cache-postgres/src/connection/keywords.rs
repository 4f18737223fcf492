//! Reads a URL, or `key=value` settings, into libpq's keywords.
//!
//! The driver's own parser refuses much that `psql` and sqlx take, such as `sslmode=verify-full`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use percent_encoding::percent_decode_str;

use crate::error::Error;

const FORM: &str = "it must look like postgres://user:password@host:5432/database, or like `host=… user=…`";

/// Other drivers' spellings.
const ALIASES: [(&str, &str); 6] = [
    ("ssl_mode", "sslmode"),
    ("ssl_root_cert", "sslrootcert"),
    ("ssl_ca", "sslrootcert"),
    ("ssl_cert", "sslcert"),
    ("ssl_key", "sslkey"),
    ("fallback_application_name", "application_name"),
];

/// These tune another driver, or choose what makes no difference here.
const IGNORED: [&str; 17] = [
    "client_encoding",
    "connection_limit",
    "currentschema",
    "gssencmode",
    "keepalives_count",
    "options[search_path]",
    "pgbouncer",
    "pool_max_conns",
    "pool_timeout",
    "schema",
    "search_path",
    "sslcompression",
    "sslsni",
    "statement_cache_capacity",
    "statement_timeout",
    "supa",
    "timezone",
];

const VARIABLES: [(&str, &str); 11] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

#[derive(Default)]
pub(super) struct Keywords(BTreeMap<String, String>);

impl Keywords {
    /// `variable` looks up the environment.
    pub fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut keywords = Self::default();
        let text = text.trim();
        match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
            Some((scheme, rest)) if scheme.to_ascii_lowercase().starts_with("postgres") => keywords.read_url(rest)?,
            None if text.contains('=') => keywords.read_pairs(text)?,
            _ => return Err(Error::url(FORM)),
        }
        for (keyword, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                keywords.set_default(keyword, &value);
            }
        }
        Ok(keywords)
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.0.contains_key(keyword)
    }

    pub fn take(&mut self, keyword: &str) -> Option<String> {
        self.0.remove(keyword)
    }

    pub fn set_default(&mut self, keyword: &str, value: &str) {
        self.0.entry(keyword.to_owned()).or_insert_with(|| value.to_owned());
    }

    /// In the form that the driver reads.
    pub fn to_pairs(&self) -> String {
        let quoted = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        self.0.iter().map(|(keyword, value)| format!("{keyword}='{}' ", quoted(value))).collect()
    }

    fn set(&mut self, keyword: &str, value: &str) -> Result<(), Error> {
        let keyword = keyword.trim().to_ascii_lowercase().replace('-', "_");
        if IGNORED.contains(&&*keyword) {
            return Ok(());
        }
        if !keyword.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_') {
            return Err(Error::url("a setting's name may have only letters and underscores"));
        }
        if keyword == "ssl" {
            let is_off = ["false", "0", "off"].contains(&&*value.to_ascii_lowercase());
            self.set_default("sslmode", if is_off { "disable" } else { "require" });
        } else if !value.is_empty() {
            let alias = ALIASES.iter().find(|(alias, _)| *alias == keyword);
            self.0.insert(alias.map_or(keyword, |(_, name)| (*name).to_owned()), value.to_owned());
        }
        Ok(())
    }

    fn set_encoded(&mut self, keyword: &str, encoded: &str) -> Result<(), Error> {
        let value = percent_decode_str(encoded).decode_utf8();
        self.set(keyword, &value.map_err(|_| Error::url("a percent-encoded part is not UTF-8"))?)
    }

    fn read_url(&mut self, after_scheme: &str) -> Result<(), Error> {
        let (location, query) = after_scheme.split_once('?').unwrap_or((after_scheme, ""));
        let (authority, database) = location.split_once('/').unwrap_or((location, ""));
        if !authority.contains('@') && (database.contains('@') || (authority.ends_with(':') && query.contains('@'))) {
            return Err(Error::url("there is an `@` after the host. In a password, write `/` as %2F and `?` as %3F"));
        }
        let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        self.set_encoded("user", user)?;
        self.set_encoded("password", password)?;
        self.read_addresses(addresses)?;
        self.set_encoded("dbname", database.trim_end_matches('/'))?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (keyword, value) = pair.split_once('=').ok_or_else(|| Error::url("a parameter has no `=`"))?;
            self.set_encoded(keyword, value)?;
        }
        Ok(())
    }

    fn read_addresses(&mut self, addresses: &str) -> Result<(), Error> {
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for address in addresses.split(',') {
            let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
            if !port.is_empty() && port.parse::<u16>().is_err() {
                return Err(Error::url("the port is no number. In a password, write `/` as %2F and `?` as %3F"));
            }
            hosts.push(host.trim_matches(['[', ']']));
            ports.push(port);
        }
        self.set_encoded("host", &hosts.join(","))?;
        self.set("port", &ports.join(","))
    }

    fn read_pairs(&mut self, mut rest: &str) -> Result<(), Error> {
        while !rest.is_empty() {
            let (keyword, after) = rest.split_once('=').ok_or_else(|| Error::url(FORM))?;
            let mut letters = after.trim_start().chars().peekable();
            let value = read_value(&mut letters)?;
            if keyword.trim().eq_ignore_ascii_case("host") && value.contains(';') {
                return Err(Error::url("separate the settings with spaces, and not with `;`"));
            }
            self.set(keyword, &value)?;
            let unread: usize = letters.map(char::len_utf8).sum();
            rest = after[after.len() - unread..].trim_start();
        }
        Ok(())
    }
}

/// A value ends at a space, or is in single quotes. A backslash escapes the next letter.
fn read_value(letters: &mut Peekable<Chars<'_>>) -> Result<String, Error> {
    let is_quoted = letters.next_if_eq(&'\'').is_some();
    let mut value = String::new();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => value.extend(letters.next()),
            '\'' if is_quoted => return Ok(value),
            _ if letter.is_whitespace() && !is_quoted => break,
            _ => value.push(letter),
        }
    }
    if is_quoted { Err(Error::url("a quoted value has no end")) } else { Ok(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> String {
        let variable = |name: &str| (name == "PGUSER").then(|| "ada".to_owned());
        Keywords::parse(text, variable).unwrap().to_pairs().trim_end().to_owned()
    }

    #[test]
    fn the_usual_spellings_give_the_same_keywords() {
        for text in [
            "postgres://ada:p%40ss@db:5433/shop?sslmode=require",
            " PostgreSQL://ada:p@ss@db:5433/shop/?SSLMODE=require&\n",
            "postgres://:p%40ss@db:5433/shop?ssl-mode=require&statement-cache-capacity=0",
            "postgres:///shop?host=db&port=5433&password=p@ss&ssl=true&pgbouncer=true",
            r"host=db port = 5433 dbname='shop' password=p\@ss sslmode=require",
        ] {
            let expected = "dbname='shop' host='db' password='p@ss' port='5433' sslmode='require' user='ada'";
            assert_eq!(pairs(text), expected, "{text}");
        }
    }

    #[test]
    fn several_hosts_sockets_and_quotes_reach_the_driver() {
        assert_eq!(pairs("postgres://a:1,[::1],[::2]:3"), "host='a,::1,::2' port='1,,3' user='ada'");
        assert_eq!(pairs("postgres://%2Frun%2Fpg/x"), "dbname='x' host='/run/pg' user='ada'");
        let config: tokio_postgres::Config = pairs("postgres://u:%27%5C%20host=x@db").parse().unwrap();
        assert_eq!(config.get_password(), Some(&br"'\ host=x"[..]));
    }

    #[test]
    fn an_error_names_the_cause_and_not_the_password() {
        for (text, cause) in [
            ("", "must look like"),
            ("mysql://u:secret@db", "must look like"),
            ("postgres://u:secret/more@db/x", "%2F"),
            ("postgres://u:secret@db?sslmode", "no `=`"),
            ("password='secret", "no end"),
            ("password=a secret host=db", "only letters"),
        ] {
            let error = Keywords::parse(text, |_| None).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
