//! Connection URLs. No error here repeats the URL, since it may hold a password.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{MySqlOptions, PASSWORD};
use crate::error::{Error, Result};

impl MySqlOptions {
    /// The `'key' = 'value'` pairs that a URL stands for.
    pub(crate) fn pairs_of_url(text: &str) -> Result<Vec<(String, String)>> {
        let url = Url::parse(text).map_err(invalid)?;
        if url.scheme() != "mysql" {
            return Err(invalid("it must begin with mysql://"));
        }
        let parameters = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let parameters: Vec<_> = parameters.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        // A bare / ? or # ends the password early and moves its tail to parts that later errors would print.
        if url.path().contains('@') || url.fragment().is_some() || parameters.iter().any(|(name, _)| name.contains('@'))
        {
            return Err(invalid("it has a stray @ or #"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(invalid("it names no host")),
        };
        let port = url.port().map(|port| port.to_string());
        let parts = [
            ("type", Some("mysql")),
            ("hostname", Some(host.as_str())),
            ("port", port.as_deref()),
            ("username", Some(url.username())),
            (PASSWORD, url.password()),
            ("default-database", Some(url.path().trim_matches('/'))),
        ];
        let parts =
            parts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
        parts.chain(parameters).map(|(name, value)| Ok((decode(name)?, decode(value)?))).collect()
    }
}

impl FromStr for MySqlOptions {
    type Err = Error;

    /// Reads `mysql://user:password@host:port/database?option=value&...`.
    fn from_str(url: &str) -> Result<Self> {
        Self::from_pairs(Self::pairs_of_url(url)?)
    }
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(invalid)?.into_owned())
}

fn invalid(reason: impl ToString) -> Error {
    Error::Url { reason: reason.to_string() }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;
    use crate::options::SslMode;

    #[test]
    fn every_part_is_decoded() {
        let options: MySqlOptions = "mysql://a%40b:p%2F+w@[::1]:3307/%E5%BA%93?ssl-mode=disabled".parse().unwrap();
        assert_eq!(options.username, "a@b");
        assert_eq!(options.password.as_ref().unwrap().expose_secret(), "p/+w");
        assert_eq!(options.address(), "[::1]:3307");
        assert_eq!(options.database(), Some("库"));
        assert_eq!(options.ssl_mode(), SslMode::Disabled);
        assert!(!format!("{options:?}").contains("p/+w"));
    }

    #[test]
    fn a_broken_url_never_shows_its_password() {
        for url in [
            "mysql://u:hunter2/x@h/db",
            "mysql://u:12/hunter2@h/db",
            "mysql://u:12?hunter2@h/db",
            "mysql://u:12#hunter2@h/db",
            "postgres://u:hunter2@h/db",
            "u:hunter2@h",
            "mysql://u:hunter2@h:port/db",
        ] {
            let error = url.parse::<MySqlOptions>().unwrap_err().to_string();
            assert!(error.starts_with("invalid MySQL URL") && !error.contains("hunter2"), "{error}");
        }
    }
}
