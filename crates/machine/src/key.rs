/// Where a row lives. Rows sort by owner, table, major and minor, in that order.
///
/// Keys are numbers alone: they compare quickly, and since they are stored unencrypted they
/// must never hold users' text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    owner_and_table: u64,
    pub major: u64,
    pub minor: u64,
}

impl Key {
    pub const BYTES: usize = 24;

    /// The owner of rows that belong to a machine as a whole. Its table 0 is replication's.
    pub const ROOT: u64 = 0;

    /// Past every row.
    pub const END: Self = Self { owner_and_table: u64::MAX, major: 0, minor: 0 };

    /// Owners count up from zero, and have 56 bits.
    pub const fn new(owner: u64, table: u8, major: u64, minor: u64) -> Self {
        Self { owner_and_table: owner << 8 | table as u64, major, minor }
    }

    pub const fn first_of(owner: u64) -> Self {
        Self::new(owner, 0, 0, 0)
    }

    pub const fn owner(self) -> u64 {
        self.owner_and_table >> 8
    }

    /// The first key after this one's table.
    pub const fn end_of_table(self) -> Self {
        Self { owner_and_table: self.owner_and_table + 1, major: 0, minor: 0 }
    }

    /// Bytes that sort as the keys do.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes.copy_from_slice(
            [self.owner_and_table, self.major, self.minor].map(u64::to_be_bytes).as_flattened(),
        );
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[first, major, minor], []) = bytes.as_chunks() else { return None };
        let [owner_and_table, major, minor] = [first, major, minor].map(u64::from_be_bytes);
        Some(Self { owner_and_table, major, minor })
    }
}
