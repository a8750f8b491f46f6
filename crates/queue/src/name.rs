use std::fmt;
use std::str::FromStr;

/// A name that follows Azure's rules for queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueName(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadName {
    #[error("a queue's name has 3 to 63 characters")]
    Length,
    #[error("a queue's name has only lower-case letters, digits, and single hyphens between them")]
    Characters,
}

impl FromStr for QueueName {
    type Err = BadName;

    fn from_str(name: &str) -> Result<Self, BadName> {
        if !(3..=63).contains(&name.chars().count()) {
            return Err(BadName::Length);
        }
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        if !name.split('-').all(is_word) {
            return Err(BadName::Characters);
        }
        Ok(Self(name.to_owned()))
    }
}

impl QueueName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name that decides the partition. A queue shares it with its poison queue, so that
    /// moving a message between the two is one entry.
    pub fn root(&self) -> &str {
        self.0.trim_end_matches("-poison")
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_azures_rules() {
        for good in ["abc", "1-2", "a-b-c", &"q".repeat(63)] {
            assert_eq!(good.parse::<QueueName>().unwrap().as_str(), good);
        }
        for short_or_long in ["", "ab", &"q".repeat(64)] {
            assert_eq!(short_or_long.parse::<QueueName>(), Err(BadName::Length));
        }
        for malformed in ["Abc", "-ab", "ab-", "a--b", "a_b", "a b", "äöü"] {
            assert_eq!(malformed.parse::<QueueName>(), Err(BadName::Characters));
        }
    }

    #[test]
    fn poison_queues_share_their_root() {
        for name in ["jobs", "jobs-poison", "jobs-poison-poison"] {
            assert_eq!(name.parse::<QueueName>().unwrap().root(), "jobs");
        }
    }
}
