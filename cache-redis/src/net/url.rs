//! Reads URLs. No error quotes one, since it may hold a password.

use cache_core::Error;
use percent_encoding::percent_decode_str;
use redis::{
    ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, io::tcp::TcpSettings,
};

use super::{Tls, connection::Endpoint, tls};

const SENTINEL_PORT: u16 = 26_379;

/// What a URL names.
pub struct Deployment {
    /// With Sentinels, only its credentials and database count.
    pub(super) server: Endpoint,
    /// The service, and the Sentinels that watch it.
    pub(super) sentinels: Option<(String, Vec<Endpoint>)>,
}

impl Deployment {
    pub fn parse(url: &str, tls: &Tls) -> Result<Self, Error> {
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
                server: endpoint(url, tls)?,
                sentinels: None,
            }),
        }
    }

    fn parse_sentinels(scheme: &str, rest: &str, tls: &Tls) -> Result<Self, Error> {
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
                _ => {
                    return Err(malformed(
                        "its only parameters are sentinel_username and sentinel_password",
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
            let Endpoint(info) = endpoint(&format!("{scheme}://{host}{port}"), tls)?;
            let mut login = info.redis_settings().clone();
            if let Some(user) = &user {
                login = login.set_username(user).set_password("");
            }
            if let Some(password) = &password {
                login = login.set_password(password);
            }
            let sentinel = Endpoint(info.set_redis_settings(login));
            // A Sentinel that is listed twice still has one vote.
            if !sentinels.contains(&sentinel) {
                sentinels.push(sentinel);
            }
        }
        let server = endpoint(&format!("{scheme}://{login}@primary/{database}"), tls)?;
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

fn endpoint(url: &str, tls: &Tls) -> Result<Endpoint, Error> {
    let parsed = redis::parse_redis_url(url).ok_or_else(|| {
        malformed("check its scheme, host and port, and percent-encode the password")
    })?;
    if matches!(parsed.scheme(), "rediss" | "valkeys") && cfg!(not(feature = "tls")) {
        return Err(tls::missing_feature());
    }
    // What `redis` would ignore is a setting that is not applied, or the rest of a password.
    let is_known = |name: &str| {
        name == "protocol"
            || parsed.scheme().ends_with("unix") && matches!(name, "user" | "pass" | "db")
    };
    if parsed.query_pairs().any(|(name, _)| !is_known(&name))
        || parsed.fragment().is_some_and(|text| text != "insecure")
    {
        return Err(malformed(
            "what follows ? or # is no setting; percent-encode the password",
        ));
    }
    let info: ConnectionInfo = parsed
        .into_connection_info()
        .map_err(|error| malformed(error.to_string().trim_end_matches(" - InvalidClientConfig")))?;
    let mut settings = info
        .redis_settings()
        .clone()
        .set_protocol(ProtocolVersion::RESP2);
    if settings.username().is_some() && settings.password().is_none() {
        // Without one, `redis` would stay the default user.
        settings = settings.set_password("");
    }
    // A server refuses a client's certificate after the TLS handshake, and `redis` passes that on
    // only while it waits for a reply to its own greeting.
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) || settings.password().is_some() {
        settings = settings.set_skip_set_lib_name();
    }
    let info = info
        .set_redis_settings(settings)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    tls.apply(info).map(Endpoint)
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
        let Deployment { server, sentinels } = Deployment::parse(url, &Tls::default())?;
        let first = sentinels.map_or_else(|| vec![server.clone()], |(_, all)| all);
        let first: Vec<_> = first.iter().map(Endpoint::to_string).collect();
        let login = server.0.redis_settings();
        let [user, password] = [login.username(), login.password()].map(|part| part.unwrap_or("-"));
        Ok(format!(
            "{} {user} {password} {}",
            first.join(","),
            login.db()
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
