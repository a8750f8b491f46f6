use base64::prelude::{BASE64_STANDARD, Engine};

/// Where Azure clients reach this process.
pub struct RestEndpoint {
    /// Takes the place of all the rest.
    pub public_url: Option<String>,
    pub scheme: &'static str,
    pub port: u16,
}

impl RestEndpoint {
    /// `host` is the name or address by which the caller reached this process.
    pub fn connection_string(&self, host: &str, account: &str, key: &[u8]) -> String {
        let own = || format!("{}://{host}:{}", self.scheme, self.port);
        let url = self.public_url.clone().unwrap_or_else(own);
        let (scheme, _) = url.split_once(':').unwrap_or_default();
        let key = BASE64_STANDARD.encode(key);
        format!(
            "DefaultEndpointsProtocol={scheme};AccountName={account};AccountKey={key};\
             QueueEndpoint={url}/{account};"
        )
    }
}
