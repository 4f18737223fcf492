//! `memcached://[user:password@]host[:port][,host[:port]…][?cacert=FILE]`, or `memcacheds://` for TLS.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

const DEFAULT_PORT: u16 = 11_211;

/// What is wrong with a URL. It holds no password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid Memcached URL: {0}")]
pub struct Error(pub(crate) String);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Url {
    /// In one order and one spelling, so that all pods put a key on the same server.
    pub addresses: BTreeSet<(String, u16)>,
    /// The user, a space and the password.
    pub login: Option<String>,
    pub has_tls: bool,
    pub root_certificates: Option<String>,
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let mut has_tls = match scheme.to_ascii_lowercase().as_str() {
            "memcached" | "memcache" => false,
            "memcacheds" | "memcached+tls" => true,
            _ => return Err(Error("it must begin with memcached://, or memcacheds:// for TLS".into())),
        };
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let has_other_scheme =
            |part: &str| part.split_once("://").is_some_and(|(its, _)| !its.trim().eq_ignore_ascii_case(scheme));
        if login.is_some_and(|login| login.contains("://")) || rest.split([',', ';']).any(has_other_scheme) {
            return Err(Error("give the scheme and the login once, before the list of servers".into()));
        }
        let (hosts, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut root_certificates = None;
        for (name, value) in
            query.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")))
        {
            if !name.eq_ignore_ascii_case("cacert") {
                return Err(Error("its only parameter is `cacert`".into()));
            }
            (has_tls, root_certificates) = (true, Some(decoded(value)));
        }
        let login = login.map(|login| login.split_once(':').ok_or_else(|| Error("the user lacks a password".into())));
        Ok(Self {
            addresses: hosts.split([',', ';']).map(address_of).collect::<Result<_, _>>()?,
            login: login.transpose()?.map(|(user, password)| format!("{} {}", decoded(user), decoded(password))),
            has_tls,
            root_certificates,
        })
    }
}

fn address_of(written: &str) -> Result<(String, u16), Error> {
    // A list is often made of whole URLs.
    let written = written.rsplit("://").next().unwrap_or_default().trim().trim_end_matches('/');
    let (host, port) = match written.rsplit_once(':').filter(|_| !written.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| Error("a port is no number up to 65535".into()))?),
        None => (written, DEFAULT_PORT),
    };
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    if host.is_empty() || bare.is_none() && !host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it)) {
        return Err(Error("each server must be a host, with or without a port. Separate them with commas".into()));
    }
    Ok((bare.unwrap_or(host).to_ascii_lowercase(), port))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_list_gives_the_same_servers() {
        let clean = Url::parse("memcached://a:11211,b:1,[::1]:11211").unwrap();
        assert_eq!(clean.addresses.len(), 3);
        for url in [" MEMCACHE://[::1], B:1 ,a/\n", "memcached://a;memcached://b:1/;[::1];a"] {
            assert_eq!(Url::parse(url).unwrap(), clean, "{url}");
        }
        assert_eq!(Url::parse("memcached://me:p%20@?@a").unwrap().login.unwrap(), "me p @?");
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (url, cause) in [
            ("localhost:11211", "must begin with"),
            ("memcached://", "must be a host"),
            ("memcached://me:hunter2@a b", "must be a host"),
            ("memcached://me:hunter2@a,memcached://me:hunter2@b", "once"),
            ("memcached://a,memcacheds://b", "once"),
            ("memcached://a/0", "must be a host"),
            ("memcached://me:hunter2", "no number"),
            ("memcached://hunter2@a", "lacks a password"),
            ("memcached://a?password=hunter2", "only parameter"),
        ] {
            let error = Url::parse(url).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
