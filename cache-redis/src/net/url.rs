//! Reads URLs. No error quotes one, since it may hold a password.

use cache_core::Error;
use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, IntoConnectionInfo};

use super::endpoint::{Address, Certificates, Endpoint, Login, Provider};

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
    pub fn provide_login(&mut self, provider: Provider) -> Result<(), Error> {
        if let Login::Fixed { .. } = self.server.login {
            return Err(Error::invalid(
                "the URL has a login and `credentials` is set too: leave out one of them",
            ));
        }
        self.server.login = Login::Provided(provider);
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
                server: endpoint(url, tls, true)?,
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

        let (mut user, mut password) = (None, None);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sentinel_username", value)) => user = Some(decode(value)?),
                Some(("sentinel_password", value)) => password = Some(decode(value)?),
                other => {
                    let name = other.map(|(name, _)| name).filter(|_| !query.contains('@'));
                    return Err(unknown_parameter(
                        name,
                        ". A Sentinel URL's only parameters are sentinel_username and sentinel_password",
                    ));
                }
            }
        }

        let mut sentinels = Vec::new();
        for host in hosts.split(',').map(str::trim) {
            let has_port = host.contains(':') && !host.ends_with(']');
            let port = if has_port {
                String::new()
            } else {
                format!(":{SENTINEL_PORT}")
            };
            let mut sentinel = endpoint(&format!("{scheme}://{host}{port}"), tls, false)?;
            sentinel.login = self::login(user.as_deref(), password.as_deref());
            // A Sentinel that is listed twice still has one vote.
            if !sentinels.contains(&sentinel) {
                sentinels.push(sentinel);
            }
        }
        let server = endpoint(
            &format!("{scheme}://{login}@primary/{database}"),
            tls,
            false,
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

/// With `is_seed`, the servers that this one names may share its certificate.
fn endpoint(url: &str, tls: &Certificates, is_seed: bool) -> Result<Endpoint, Error> {
    let mut parsed = redis::parse_redis_url(url).ok_or_else(|| {
        malformed("check its scheme, host and port, and percent-encode the password")
    })?;
    // What `redis` would ignore is a setting that is not applied, or the rest of a password.
    let is_known = |name: &str| {
        name == "protocol"
            || parsed.scheme().ends_with("unix") && matches!(name, "user" | "pass" | "db")
    };
    if let Some((name, value)) = parsed.query_pairs().find(|(name, _)| !is_known(name)) {
        let is_cut_password = url
            .split_once('?')
            .is_some_and(|(_, query)| query.contains('@'));
        return Err(unknown_parameter(
            Some(&*name).filter(|_| !is_cut_password && !value.is_empty()),
            "",
        ));
    }
    match parsed.fragment() {
        None => {}
        Some("insecure") => {
            return Err(Error::invalid(
                "#insecure is not supported: give the server's certificate to `tls_ca`",
            ));
        }
        Some(_) => return Err(unknown_parameter(None, "")),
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
    let (address, host) = match info.addr() {
        ConnectionAddr::Tcp(host, port) => (Address::Tcp(host.clone(), *port), Some(&**host)),
        ConnectionAddr::Unix(path) => (Address::Unix(path.clone()), None),
        _ => return Err(malformed("check its scheme")),
    };
    let (settings, _url_host) = (info.redis_settings(), host.filter(|_| is_seed));
    if is_tls && cfg!(not(feature = "tls")) {
        return Err(Error::invalid(
            "a URL with TLS needs the cargo feature `tls` of cache-redis",
        ));
    }
    Ok(Endpoint {
        address,
        login: login(settings.username(), settings.password()),
        database: settings.db(),
        #[cfg(feature = "tls")]
        tls: is_tls
            .then(|| super::tls::Tls::new(tls.ca.as_deref(), tls.identity.as_ref(), _url_host))
            .transpose()?,
    })
}

fn login(user: Option<&str>, password: Option<&str>) -> Login {
    if user.or(password).is_none() {
        return Login::None;
    }
    let [user, password] = [user, password].map(|part| part.unwrap_or_default().into());
    Login::Fixed { user, password }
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

/// `name` is `None` if it may be part of a password.
fn unknown_parameter(name: Option<&str>, more: &str) -> Error {
    let is_word = |name: &&str| {
        name.len() <= 40
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte))
    };
    let Some(name) = name.filter(is_word) else {
        return malformed(format_args!(
            "what follows ? or # is no setting; percent-encode the password{more}"
        ));
    };
    let lower = name.to_ascii_lowercase();
    let found = ALTERNATIVES
        .iter()
        .find(|(parts, _)| parts.iter().any(|part| lower.contains(part)));
    let instead = found.map_or(
        "leave it out, and see `cache_redis::Builder` for the settings",
        |(_, instead)| instead,
    );
    malformed(format_args!(
        "the parameter `{name}` is no setting; {instead}{more}"
    ))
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
        let (user, password) = match &server.login {
            Login::Fixed { user, password } => (&**user, &**password),
            _ => ("-", "-"),
        };
        Ok(format!(
            "{} {user} {password} {}",
            first.join(","),
            server.database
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
