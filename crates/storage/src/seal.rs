//! Authenticated encryption of records with AES-256-GCM.
//!
//! A sealed record is a key version (1 byte), a salt (11), a counter (8), the ciphertext and a tag
//! (16). Each process start draws a new salt and derives a subkey from it, so counting nonces from
//! zero is safe even on a disk restored from a copy. A record opens only in the place it was
//! sealed for.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use bytes::{Buf, Bytes};
use parking_lot::RwLock;

const KEY_VERSION: u8 = 1;
pub const HEAD: usize = 20;
pub const TAG: usize = 16;

/// The key version and the salt.
type SubkeyName = [u8; 12];

pub struct Sealer {
    master: Prk,
    name: SubkeyName,
    subkey: LessSafeKey,
    counter: AtomicU64,
    earlier: RwLock<HashMap<SubkeyName, LessSafeKey>>,
}

#[derive(Debug, thiserror::Error)]
#[error("a record is damaged or out of place")]
pub struct Damaged;

impl Sealer {
    pub fn new(key: &[u8]) -> Self {
        let master = Prk::new_less_safe(HKDF_SHA256, key);
        let mut name: SubkeyName = rand::random();
        name[0] = KEY_VERSION;
        let subkey = derive(&master, &name);
        Self { master, name, subkey, counter: AtomicU64::new(0), earlier: RwLock::default() }
    }

    /// Seals plain bytes that have `HEAD` spare bytes before them and `TAG` after.
    pub fn seal_in_place(&self, place: &[u8], record: &mut [u8]) {
        let counter = self.counter.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let (head, rest) = record.split_at_mut(HEAD);
        let (text, tag) = rest.split_at_mut(rest.len() - TAG);
        head[..self.name.len()].copy_from_slice(&self.name);
        head[self.name.len()..].copy_from_slice(&counter);
        let made = self.subkey.seal_in_place_separate_tag(nonce(&counter), Aad::from(place), text);
        tag.copy_from_slice(made.expect("records are far below the cipher's limit").as_ref());
    }

    /// Replaces the contents of `sealed`.
    pub fn seal_into(&self, place: &[u8], plain: &[u8], sealed: &mut Vec<u8>) {
        sealed.resize(HEAD, 0);
        sealed.extend_from_slice(plain);
        sealed.extend_from_slice(&[0; TAG]);
        self.seal_in_place(place, sealed);
    }

    pub fn seal(&self, place: &[u8], plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEAD + plain.len() + TAG);
        self.seal_into(place, plain, &mut sealed);
        sealed
    }

    pub fn open(&self, place: &[u8], mut sealed: Vec<u8>) -> Result<Bytes, Damaged> {
        let (name, rest) = sealed.split_first_chunk_mut().ok_or(Damaged)?;
        let (counter, text) = rest.split_first_chunk_mut().ok_or(Damaged)?;
        let mut open = |key: &LessSafeKey| {
            key.open_in_place(nonce(counter), Aad::from(place), text).map(drop).or(Err(Damaged))
        };
        if *name == self.name {
            open(&self.subkey)?;
        } else if name[0] != KEY_VERSION {
            return Err(Damaged);
        } else if self.earlier.read().get(name).map(&mut open).transpose()?.is_none() {
            let key = derive(&self.master, name);
            // Kept only once it has opened something, so that garbage cannot fill the map.
            open(&key)?;
            self.earlier.write().insert(*name, key);
        }
        sealed.truncate(sealed.len() - TAG);
        let mut plain = Bytes::from(sealed);
        plain.advance(HEAD);
        Ok(plain)
    }
}

fn derive(master: &Prk, name: &SubkeyName) -> LessSafeKey {
    let info = [name.as_slice()];
    LessSafeKey::new(UnboundKey::from(master.expand(&info, &AES_256_GCM).expect("a key is short")))
}

fn nonce(counter: &[u8; 8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(counter);
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_after_a_restart_but_only_whole_and_in_its_place() {
        let sealed = Sealer::new(&[1; 32]).seal(b"here", b"text");
        let restarted = Sealer::new(&[1; 32]);
        assert_eq!(restarted.open(b"here", sealed.clone()).unwrap(), "text");
        assert!(restarted.open(b"there", sealed.clone()).is_err());
        assert!(Sealer::new(&[2; 32]).open(b"here", sealed.clone()).is_err());
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 1;
            assert!(restarted.open(b"here", flipped).is_err());
            assert!(restarted.open(b"here", sealed[..at].to_vec()).is_err());
        }
    }

    #[test]
    fn no_two_records_share_a_key_and_nonce() {
        let starts = [Sealer::new(&[1; 32]), Sealer::new(&[1; 32])];
        let heads = [0, 0, 1, 1].map(|start| starts[start].seal(b"", b"")[..HEAD].to_vec());
        assert_eq!(std::collections::HashSet::from(heads).len(), 4);
    }
}
