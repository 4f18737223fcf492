//! The query parameters of a Redis URL, which every client spells in its own way.
//!
//! One that says where the data is, or how to get in, is followed. One that only tunes another client is ignored. Any
//! other is refused, since the pod might otherwise share values with pods that it was meant to be apart from.

use std::borrow::Cow;

/// These tune connections, which the cache does itself. Each is in the form that [`plain`] gives.
const TUNING: [&str; 22] = [
    "protocol",
    "clientname",
    "name",
    "libname",
    "libversion",
    "encoding",
    "encodingerrors",
    "decoderesponses",
    "family",
    "healthcheckinterval",
    "keepalive",
    "socketkeepalive",
    "maxconnections",
    "maxidleconns",
    "minidleconns",
    "maxactiveconns",
    "maxretries",
    "minretrybackoff",
    "maxretrybackoff",
    "connmaxidletime",
    "connmaxlifetime",
    "poolsize",
];

/// These can only loosen the check of a certificate, so a pod that ignores them is no less safe.
const VERIFICATION: [&str; 5] = ["sslcertreqs", "sslcheckhostname", "skipverify", "verifypeer", "insecure"];

#[derive(Default)]
pub(super) struct Parameters {
    pub database: Option<u32>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub uses_tls: Option<bool>,
    /// The first that makes sense only with TLS.
    pub about_tls: Option<String>,
    pub ignored: Vec<String>,
}

impl Parameters {
    /// The error names the parameter. It shows no value, since any may be a password.
    pub fn parse<'a>(pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Result<Self, String> {
        let mut all = Self::default();
        for (name, value) in pairs {
            // With no value, or after a password, it may be the rest of a password that has a `&` in it.
            let may_be_secret = value.is_empty() || all.password.is_some();
            let fault = |fault: &str| format!("the URL's parameter `{name}` {fault}");
            match plain(&name).as_str() {
                "db" | "database" | "dbindex" | "defaultdatabase" => {
                    let number = value.trim().parse().map_err(|_| fault("must be a database's number"))?;
                    set(&mut all.database, number).map_err(fault)?;
                }
                "user" | "username" => set(&mut all.user, value.into_owned()).map_err(fault)?,
                "pass" | "password" | "auth" => set(&mut all.password, value.into_owned()).map_err(fault)?,
                "ssl" | "tls" => {
                    let is_on = parse_switch(&value).ok_or_else(|| fault("must be `true` or `false`"))?;
                    set(&mut all.uses_tls, is_on).map_err(fault)?;
                }
                known if VERIFICATION.contains(&known) => {
                    all.about_tls.get_or_insert_with(|| name.to_string());
                    all.ignored.push(name.into_owned());
                }
                known if TUNING.contains(&known) || (known.ends_with("timeout") && !value.is_empty()) => {
                    all.ignored.push(name.into_owned());
                }
                other => {
                    return Err(match replacement_for(other) {
                        Some(method) => fault(&format!("is not supported; use `{method}`")),
                        None if may_be_secret => {
                            "the URL has an unknown parameter, which is not shown since it may be \
                            a part of a password; percent-encode any `&` in a password"
                                .to_owned()
                        }
                        None => fault("is not supported, and may say which data to use; remove it"),
                    });
                }
            }
        }
        Ok(all)
    }
}

/// In lower case and without separators, so that `socket_timeout` and `socketTimeout` are the same.
fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], "")
}

fn set<T: PartialEq>(place: &mut Option<T>, value: T) -> Result<(), &'static str> {
    if place.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err("contradicts an earlier one");
    }
    *place = Some(value);
    Ok(())
}

fn parse_switch(value: &str) -> Option<bool> {
    match plain(value).as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// The builder's method that does what the parameter asks for.
fn replacement_for(name: &str) -> Option<&'static str> {
    Some(match name {
        "prefix" | "keyprefix" | "namespace" => "namespace",
        "sslcacerts" | "sslcapath" | "sslcadata" | "cacert" => "redis_root_certificates",
        "sslcertfile" | "sslkeyfile" => "redis_client_certificate",
        "servername" | "sni" => "redis_server_name",
        "sentinelmasterid" | "mastername" | "sentinelservicename" => "redis_sentinel",
        "cluster" | "addr" => "redis_cluster",
        _ => return None,
    })
}
