//! Reads a URL, or `key=value` settings, into libpq's keywords.
//!
//! The driver's own parser refuses much that `psql` and sqlx take, such as `sslmode=verify-full`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use percent_encoding::percent_decode_str;

use super::files::read_service;
use crate::error::Error;

const FORM: &str = "it must look like postgres://user:password@host:5432/database, or like `host=… user=…`";

/// Other drivers' spellings.
const ALIASES: [(&str, &str); 7] = [
    ("ssl_mode", "sslmode"),
    ("ssl_root_cert", "sslrootcert"),
    ("ssl_ca", "sslrootcert"),
    ("ssl_cert", "sslcert"),
    ("ssl_key", "sslkey"),
    ("fallback_application_name", "application_name"),
    ("keepalives_count", "keepalives_retries"),
];

/// Any other setting tunes another driver, or chooses what makes no difference here. sqlx ignores those too.
const FOLLOWED: [&str; 22] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "options",
    "passfile",
    "password",
    "port",
    "service",
    "ssl_min_protocol_version",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslnegotiation",
    "sslrootcert",
    "user",
];

/// A connection is no less safe without these. Any other setting for TLS is refused, since it may be a misspelt `sslmode`.
const HARMLESS_FOR_TLS: [&str; 7] = [
    "ssl_max_protocol_version",
    "sslaccept",
    "sslcertmode",
    "sslcompression",
    "sslkeylogfile",
    "sslpassword",
    "sslsni",
];

const VARIABLES: [(&str, &str); 14] = [
    ("hostaddr", "PGHOSTADDR"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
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

#[derive(Clone, Default)]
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
        if let Some(service) =
            keywords.take("service").or_else(|| variable("PGSERVICE")).filter(|name| !name.is_empty())
        {
            let mut of_service = Self::default();
            read_service(&service, &variable)?
                .iter()
                .try_for_each(|(keyword, value)| of_service.set(keyword, value))?;
            of_service.0.append(&mut keywords.0);
            keywords = of_service;
        }
        for (keyword, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                keywords.set_default(keyword, &value);
            }
        }
        Ok(keywords)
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
        let keyword = ALIASES.iter().find(|(alias, _)| *alias == keyword).map_or(&*keyword, |(_, name)| name);
        let is_off = ["false", "0", "off"].contains(&&*value.to_ascii_lowercase());
        let weakens_if_ignored = match keyword {
            "gssencmode" => value == "require",
            "require_auth" | "requirepeer" => true,
            _ => keyword.starts_with("ssl") && !HARMLESS_FOR_TLS.contains(&keyword),
        };
        match keyword {
            "ssl" => self.set_default("sslmode", if is_off { "disable" } else { "require" }),
            "requiressl" if !is_off => self.set_default("sslmode", "require"),
            _ if value.is_empty() => {}
            _ if FOLLOWED.contains(&keyword) => _ = self.0.insert(keyword.to_owned(), value.to_owned()),
            _ if weakens_if_ignored => {
                return Err(Error::url(format!(
                    "`{keyword}` is not supported, and a connection may be less safe without it"
                )));
            }
            _ => {}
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
            let (keyword, value) = match pair.split_once('=') {
                None if pair.starts_with("ssl") && pair != "ssl" => return Err(Error::url("a parameter has no `=`")),
                parts => parts.unwrap_or((pair, "")),
            };
            // To sqlx a `+` is a space, and to libpq it is itself. Only these settings have spaces in them as a rule.
            let has_spaces = ["options", "application_name"].contains(&keyword);
            self.set_encoded(keyword, &if has_spaces { value.replace('+', " ") } else { value.to_owned() })?;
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
            if keyword.trim().contains(char::is_whitespace) {
                return Err(Error::url(
                    "a setting's name may have only letters and underscores. Put a value with spaces in quotes",
                ));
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
            "postgres://ada:p%40ss@db:5433/shop?requiressl=1&pool=5&options[search_path]=app&target_session_attrs=primary&x",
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
    fn a_service_fills_in_what_the_url_lacks_before_the_environment_does() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            "[other]\nhost=a\n\n[shop]\r\n# The primary.\nhost = b\nuser=eve\ndbname=x\n[next]\nport=1",
        )
        .unwrap();
        let variable = |name: &str| match name {
            "PGSERVICEFILE" => Some(file.path().display().to_string()),
            "PGUSER" => Some("ada".to_owned()),
            _ => None,
        };
        let keywords = Keywords::parse("postgres:///y?service=shop", variable).unwrap();
        assert_eq!(keywords.to_pairs(), "dbname='y' host='b' user='eve' ");
        assert!(Keywords::parse("service=none", variable).err().unwrap().to_string().contains("[none]"));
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
