//! The cluster secret: the one thing an operator keeps. Every other key derives from it.

mod authority;

use std::path::{Path, PathBuf};
use std::{fs, io};

use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};

pub use authority::{API_NAME, Authority, PEER_NAME};

const MIN_CHARACTERS: usize = 32;

#[derive(Clone)]
pub struct ClusterSecret(Prk);

#[derive(Debug, thiserror::Error)]
pub enum BadSecret {
    #[error("cannot read the secret file {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "the secret in {0:?} has fewer than {MIN_CHARACTERS} characters; make one with \
         `zoneq secret new`"
    )]
    Short(PathBuf),
}

/// The text of a new secret.
pub fn generate() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    hex::encode(bytes)
}

impl ClusterSecret {
    pub fn read(path: &Path) -> Result<Self, BadSecret> {
        let text = fs::read_to_string(path).map_err(|e| BadSecret::Unreadable(path.into(), e))?;
        // Editors and shells add these, and they must not make it another secret.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.len() < MIN_CHARACTERS {
            return Err(BadSecret::Short(path.into()));
        }
        Ok(Self::from_text(text))
    }

    pub fn from_text(text: &str) -> Self {
        Self(Salt::new(HKDF_SHA256, b"zoneq cluster secret").extract(text.as_bytes()))
    }

    /// Seals each node's data key.
    pub fn wrapping_key(&self) -> [u8; 32] {
        self.derive("data key wrapping")
    }

    /// The administrator's bearer token. It does not reveal the secret.
    pub fn admin_token(&self) -> String {
        hex::encode(self.derive("administrator token"))
    }

    /// Vouches for nodes and routers to each other.
    pub fn peer_authority(&self) -> Authority {
        Authority::new("zoneq peers", self.derive("peer authority"))
    }

    /// Vouches for client ports. It is a separate one, so that no certificate made for clients
    /// to see can pass as a peer's.
    pub fn client_authority(&self) -> Authority {
        Authority::new("zoneq", self.derive("client authority"))
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut key = [0; 32];
        let info = [purpose.as_bytes()];
        let derived = self.0.expand(&info, HKDF_SHA256).and_then(|okm| okm.fill(&mut key));
        derived.expect("the key is as long as the hash");
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(contents: &str) -> Result<ClusterSecret, BadSecret> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, contents).unwrap();
        ClusterSecret::read(file.path())
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_change_the_secret() {
        let text = generate();
        let token = ClusterSecret::from_text(&text).admin_token();
        for saved in [format!("{text}\n"), format!("\u{feff}{text}\r\n"), format!(" {text}\n\n")] {
            assert_eq!(read(&saved).unwrap().admin_token(), token);
        }
        assert_ne!(read(&generate()).unwrap().admin_token(), token);
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(matches!(read("password\n"), Err(BadSecret::Short(_))));
    }

    /// Data directories depend on it. The value is HKDF-SHA256, computed apart from this code.
    #[test]
    fn the_wrapping_key_never_changes() {
        assert_eq!(
            hex::encode(ClusterSecret::from_text("example").wrapping_key()),
            "aafebf1920f89ad1772ad81df969529a0713792c4f4f70c76f88dcdab41174dd"
        );
    }
}
