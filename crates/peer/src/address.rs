use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

pub const DEFAULT_PORT: u16 = 10011;

/// Where a node takes calls from its peers. It is written without the port if that is the default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "expected a host name or IP address with an optional port, such as 10.0.0.1:{DEFAULT_PORT}"
)]
pub struct BadAddress;

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let text = text.trim();
        if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(SocketAddr::new(ip, DEFAULT_PORT).into());
        }
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(address.into());
        }
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().or(Err(BadAddress))?),
            None => (text, DEFAULT_PORT),
        };
        let is_name = host.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
        if is_name && !host.is_empty() {
            Ok(Self { host: host.into(), port })
        } else {
            Err(BadAddress)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port: DEFAULT_PORT } => f.write_str(host),
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_have_one_written_form() {
        for (typed, shown) in [
            ("10.0.0.1:10011", "10.0.0.1"),
            (" 10.0.0.1:7 ", "10.0.0.1:7"),
            ("[::1]", "::1"),
            ("[::1]:7", "[::1]:7"),
            ("zoneq-0.zoneq:7", "zoneq-0.zoneq:7"),
        ] {
            let address: Address = typed.parse().unwrap();
            assert_eq!(address.to_string(), shown);
            assert_eq!(shown.parse::<Address>().unwrap(), address);
        }
        for bad in ["", ":7", "host:", "host:70000", "http://host", "two words"] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
