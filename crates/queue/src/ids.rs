//! Message ids and receipts. Both hold the sequence number, so neither needs an index.

use zoneq_proto::queue::{Claim, Message, MessageId};

/// From the top: 56 bits that tell queues apart, 24 of epoch, and 48 of sequence number.
pub(crate) fn message_id(queue_tag: u64, epoch: u32, sequence: u64) -> MessageId {
    // Clients shard and abbreviate ids by their first digits, so those vary with each message.
    let scattered = (queue_tag ^ sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15)) >> 8;
    id_from_u128(u128::from(scattered) << 72 | u128::from(epoch) << 48 | u128::from(sequence))
}

pub fn id_from_u128(id: u128) -> MessageId {
    MessageId { high: (id >> 64) as u64, low: id as u64 }
}

pub fn id_to_u128(id: MessageId) -> u128 {
    u128::from(id.high) << 64 | u128::from(id.low)
}

/// Claims a message whoever holds it.
pub fn claim_by_id(id: MessageId) -> Claim {
    Claim { sequence: id.low & ((1 << 48) - 1), secret: 0, id: Some(id), by_id: true }
}

/// A sequence number and a secret that changes with every receive and update.
/// The default one claims nothing, as sequence numbers start at 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt(pub [u8; 16]);

impl Receipt {
    pub fn of(message: &Message) -> Self {
        Self((u128::from(message.sequence) << 64 | u128::from(message.secret)).to_be_bytes())
    }

    pub fn claim(self, id: Option<MessageId>) -> Claim {
        let halves = u128::from_be_bytes(self.0);
        Claim { sequence: (halves >> 64) as u64, secret: halves as u64, id, by_id: false }
    }
}
