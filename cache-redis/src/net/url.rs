//! Reads URLs. No error quotes one, since it may hold a password.

use cache_core::Error;
use percent_encoding::percent_decode_str;
use redis::{IntoConnectionInfo, RedisConnectionInfo};

use super::{
    endpoint::{Certificates, Credentials, Endpoint},
    fault::TRUST_ADVICE,
    lookup::{Lookup, Provider},
};

const SENTINEL_PORT: u16 = 26_379;

/// What a URL names.
pub struct Deployment {
    /// With Sentinels, only its credentials and database count.
    pub(super) server: Endpoint,
    /// The service, and the Sentinels that watch it.
    pub(super) sentinels: Option<(String, Vec<Endpoint>)>,
}

impl Deployment {
    /// Takes the server's login from `provider`.
    pub fn provide_login(&mut self, provider: Provider<Credentials>) -> Result<(), Error> {
        if self.server.login.password().is_some() {
            return Err(Error::invalid(
                "the URL has a login and `credentials` is set too: leave out one of them",
            ));
        }
        self.server.credentials = Some(Lookup::new(provider));
        Ok(())
    }

    pub fn parse(url: &str, tls: &Certificates) -> Result<Self, Error> {
        let url = url.trim();
        let (scheme, rest) = url
            .split_once("://")
            .ok_or_else(|| malformed("it must start with redis:// or the like"))?;
        match scheme.to_ascii_lowercase().strip_suffix("+sentinel") {
            Some(scheme) => Self::parse_sentinels(scheme, rest, tls),
            None if lists_hosts(rest) => Err(malformed(
                "it takes one host: any node of a Cluster, or else use redis+sentinel://",
            )),
            None => Ok(Self {
                server: endpoint(url, tls, Role::Seed)?,
                sentinels: None,
            }),
        }
    }

    fn parse_sentinels(scheme: &str, rest: &str, tls: &Certificates) -> Result<Self, Error> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (service, database) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err(malformed("a Sentinel URL must end in /<service>"));
        }

        let mut sentinel_login = RedisConnectionInfo::default();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or(("", ""));
            sentinel_login = match name {
                "sentinel_username" => sentinel_login.set_username(decode(value)?),
                "sentinel_password" => sentinel_login.set_password(decode(value)?),
                _ => {
                    let problem = unknown_parameter(name, value, query);
                    return Err(malformed(format_args!(
                        "{problem}. A Sentinel URL's only parameters are sentinel_username and sentinel_password"
                    )));
                }
            };
        }

        let mut sentinels = Vec::new();
        for host in hosts.split(',').map(str::trim) {
            let has_port = host.contains(':') && !host.ends_with(']');
            let port = if has_port {
                String::new()
            } else {
                format!(":{SENTINEL_PORT}")
            };
            let mut sentinel = endpoint(&format!("{scheme}://{host}{port}"), tls, Role::Other)?;
            sentinel.login = complete(&sentinel_login);
            // A Sentinel that is listed twice still has one vote.
            if !sentinels.contains(&sentinel) {
                sentinels.push(sentinel);
            }
        }
        let server = endpoint(
            &format!("{scheme}://{login}@primary/{database}"),
            tls,
            Role::Other,
        )?;
        Ok(Self {
            server,
            sentinels: Some((decode(service)?, sentinels)),
        })
    }
}

fn lists_hosts(after_scheme: &str) -> bool {
    let authority = after_scheme.split(['/', '?', '#']).next();
    let hosts = authority.and_then(|authority| authority.rsplit('@').next());
    hosts.is_some_and(|hosts| hosts.contains(','))
}

#[derive(PartialEq)]
enum Role {
    /// The servers that this one names may share its certificate.
    Seed,
    Other,
}

fn endpoint(url: &str, tls: &Certificates, role: Role) -> Result<Endpoint, Error> {
    let mut parsed = redis::parse_redis_url(url).ok_or_else(|| {
        malformed("check its scheme, host and port, and percent-encode the password")
    })?;
    // What `redis` would ignore is a setting that is not applied, or the rest of a password.
    let is_unix = parsed.scheme().ends_with("unix");
    let (_, query) = url.split_once('?').unwrap_or_default();
    for (name, value) in parsed.query_pairs() {
        let is_known = name == "protocol" || is_unix && matches!(&*name, "user" | "pass" | "db");
        if !is_known {
            return Err(malformed(unknown_parameter(&name, &value, query)));
        }
    }
    match parsed.fragment() {
        None => {}
        Some("insecure") => {
            let message = format_args!("#insecure is not supported: {TRUST_ADVICE}");
            return Err(Error::invalid(message));
        }
        Some(_) => return Err(malformed(CUT_PASSWORD)),
    }
    let is_tls = matches!(parsed.scheme(), "rediss" | "valkeys");
    if is_tls {
        // TLS is this crate's work, and `redis` would ask for a feature of its own.
        let _ = parsed.set_scheme("redis");
    } else if tls.ca.is_some() || tls.identity.is_some() {
        return Err(Error::invalid(
            "TLS certificates were given, but the URL is not rediss://",
        ));
    }
    let info = parsed
        .into_connection_info()
        .map_err(|error| malformed(error.to_string().trim_end_matches(" - InvalidClientConfig")))?;
    let endpoint = Endpoint::new(info.addr().clone(), complete(info.redis_settings()));
    if is_tls {
        return with_tls(endpoint, tls, role);
    }
    Ok(endpoint)
}

#[cfg(feature = "tls")]
fn with_tls(mut endpoint: Endpoint, given: &Certificates, role: Role) -> Result<Endpoint, Error> {
    let url_host = match &endpoint.address {
        redis::ConnectionAddr::Tcp(host, _) if role == Role::Seed => Some(host.as_str()),
        _ => None,
    };
    let tls = super::tls::Tls::new(given.ca.as_deref(), given.identity.as_ref(), url_host)?;
    endpoint.tls = Some(tls);
    Ok(endpoint)
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: Endpoint, _: &Certificates, _: Role) -> Result<Endpoint, Error> {
    Err(Error::invalid(
        "a URL with TLS needs the cargo feature `tls` of cache-redis",
    ))
}

/// The login as the redis crate must send it.
fn complete(given: &RedisConnectionInfo) -> RedisConnectionInfo {
    // This leaves out the URL's `protocol`. The documented ACL has no `CLIENT SETINFO`.
    let mut login = RedisConnectionInfo::default()
        .set_db(given.db())
        .set_skip_set_lib_name();
    if let Some(user) = given.username()
        && !user.is_empty()
    {
        // Without a password, the crate would not log in at all.
        login = login.set_username(user).set_password("");
    }
    if let Some(password) = given.password() {
        login = login.set_password(password);
    }
    login
}

/// Parts of the names of other clients' parameters, and what to use instead. The first one counts.
#[rustfmt::skip]
const ALTERNATIVES: &[(&[&str], &str)] = &[
    (&["sentinel", "master"], "use redis+sentinel://hosts/service"),
    (&["cert", "verif", "insecure", "_ca"], "certificates are always checked: use `tls_ca` and `tls_identity`"),
    (&["ssl", "tls"], "use rediss:// for TLS"),
    (&["timeout"], "use `time_budget`"),
    (&["pass", "user", "auth"], "write user:password@ before the host, or use `credentials`"),
    (&["db", "database"], "write /<number> at the end of the path"),
    (&["cluster"], "leave it out, since a Cluster is found from any of its nodes"),
    (&["pool", "conn", "idle", "retr"], "leave it out, since the cache manages its connections"),
];

const CUT_PASSWORD: &str = "what follows ? or # is no setting; percent-encode the password";

/// Says what to use instead. It names the parameter only if that can't be part of a password.
fn unknown_parameter(name: &str, value: &str, query: &str) -> String {
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || byte == b'_' || byte == b'-';
    let is_word = name.len() <= 40 && name.bytes().all(is_letter);
    if !is_word || value.is_empty() || query.contains('@') {
        return CUT_PASSWORD.into();
    }
    let lower = name.to_ascii_lowercase();
    let found = ALTERNATIVES
        .iter()
        .find(|(parts, _)| parts.iter().any(|part| lower.contains(part)));
    let instead = match found {
        Some((_, instead)) => instead,
        None => "leave it out, and see `cache_redis::Builder` for the settings",
    };
    format!("the parameter `{name}` is no setting; {instead}")
}

fn decode(text: &str) -> Result<String, Error> {
    Ok(percent_decode_str(text)
        .decode_utf8()
        .map_err(malformed)?
        .into())
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the Redis URL is malformed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The servers to ask first, then the primary's user, password and database.
    fn read(url: &str) -> Result<String, Error> {
        let Deployment { server, sentinels } = Deployment::parse(url, &Certificates::default())?;
        let first = sentinels.map_or_else(|| vec![server.clone()], |(_, all)| all);
        let first: Vec<_> = first.iter().map(Endpoint::to_string).collect();
        let user = server.login.username().unwrap_or("-");
        let password = server.login.password().unwrap_or("-");
        Ok(format!(
            "{} {user} {password} {}",
            first.join(","),
            server.login.db()
        ))
    }

    #[test]
    fn ordinary_variations_are_understood() {
        for (url, meaning) in [
            ("redis://a", "a:6379 - - 0"),
            ("REDIS://a:1/", "a:1 - - 0"),
            ("valkey://my_host:/2/", "my_host:6379 - - 2"),
            ("redis://[::1]:1/2", "::1:1 - - 2"),
            ("redis://:@a", "a:6379 - - 0"),
            ("redis://u:p@s:s,+=&%2F@a", "a:6379 u p@s:s,+=&/ 0"),
            ("redis+sentinel://a, b:1,a:26379/main/", "a:26379,b:1 - - 0"),
            (
                "redis+sentinel://u:p@,@[::1],[::2]:1/main/2",
                "::1:26379,::2:1 u p@, 2",
            ),
        ] {
            assert_eq!(read(url).unwrap(), meaning, "{url}");
        }
    }

    #[test]
    fn a_list_of_hosts_is_for_sentinels_only() {
        for url in ["redis://a,b", "redis://a,b:1", "redis://a:1,b:1"] {
            let error = read(url).expect_err(url).to_string();
            assert!(error.contains("one host"), "{error}");
        }
    }
}
