//! One queue's messages.

use bytes::Bytes;
use prost::Message as _;
use zoneq_machine::{Key, Rows, decode_row};
use zoneq_proto::queue::{
    Body, Browse, Change, Claim, Counts, ExpirySweep, Intent, Message, MessageRow, NewMessage,
    QueueRow, ReadySet, Receive, Status, TimerSet,
};

use crate::ids::message_id;
use crate::step::Step;
use crate::{expiry, ready, tables, timers};

/// The most messages that one receive or peek returns.
const MAX_TAKEN: usize = 16_384;
/// What a message takes in a reply, besides its body.
const VIEW_BYTES: u64 = 128;
/// A peek ends with the message that reaches this size, which 32 of Azure's do not.
const MAX_PEEK_BYTES: u32 = 2 << 20;

#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub shelf: u64,
    pub counts: Counts,
    tag: u64,
    last_sequence: u64,
    last_body: u64,
    head: u64,
    /// The oldest message has gone, so `head` is only a lower bound until the entry ends.
    head_moved: bool,
    ready: ReadySet,
    reappearances: TimerSet,
    expiries: TimerSet,
    sweep: ExpirySweep,
}

impl Queue {
    pub fn new(name: String, step: &mut Step) -> Self {
        Self { name, tag: step.random(), shelf: step.new_id(), head: 1, ..Self::default() }
    }

    pub fn from_row(row: QueueRow) -> Self {
        Self {
            name: row.name,
            shelf: row.shelf,
            counts: row.counts.unwrap_or_default(),
            tag: row.tag,
            last_sequence: row.last_sequence,
            last_body: row.last_body,
            head: row.head,
            head_moved: false,
            ready: row.ready.unwrap_or_default(),
            reappearances: row.reappearances.unwrap_or_default(),
            expiries: row.expiries.unwrap_or_default(),
            sweep: row.sweep.unwrap_or_default(),
        }
    }

    /// Ends an entry's work on this queue, and returns the row to store.
    pub fn finish(&mut self, rows: &dyn Rows) -> QueueRow {
        if std::mem::take(&mut self.head_moved) {
            self.head = self.find_head(rows);
        }
        if self.counts.messages() == 0 {
            // Otherwise an empty queue would wake its group when its last message would have
            // expired.
            self.sweep = ExpirySweep::default();
        }
        QueueRow {
            name: self.name.clone(),
            tag: self.tag,
            shelf: self.shelf,
            last_sequence: self.last_sequence,
            last_body: self.last_body,
            head: self.head,
            counts: Some(self.counts),
            ready: Some(self.ready),
            reappearances: Some(self.reappearances),
            expiries: Some(self.expiries),
            sweep: Some(self.sweep),
        }
    }

    fn find_head(&self, rows: &dyn Rows) -> u64 {
        let guess = self.key(self.head);
        if self.counts.messages() == 0 {
            self.last_sequence + 1
        } else if rows.get(guess).is_some() {
            self.head
        } else {
            rows.scan(guess, 1).first().expect("the queue has a message").0.major
        }
    }

    pub fn clear(&mut self, step: &mut Step) {
        step.rows.drop_owner(self.shelf);
        *self = Self {
            name: std::mem::take(&mut self.name),
            tag: self.tag,
            shelf: step.new_id(),
            last_sequence: self.last_sequence,
            head: self.last_sequence + 1,
            ..Self::default()
        };
    }

    pub fn send(&mut self, step: &mut Step, new: NewMessage) -> Message {
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        let mut row = MessageRow {
            epoch: step.epoch,
            enqueued_ms: step.now_ms,
            expires_ms: new.ttl_ms.map(|ttl| step.after(ttl)),
            secret: step.random(),
            ..MessageRow::default()
        };
        if let Some(time) = row.expires_ms
            && !expiry::admit(&mut self.sweep, sequence, time)
        {
            row.has_expiry_timer = true;
            let timer = tables::expiry(self.shelf, time, sequence);
            timers::insert(&mut self.expiries, step.rows, timer);
        }
        self.write_body(step, &mut row, &new.body);
        self.enter(step, sequence, &mut row, Status::Delayed, new.delay_ms);
        step.rows.store_new(self.key(sequence), &row);
        self.view(sequence, &row)
    }

    /// Leases the oldest ready messages. It may find fewer than there are while expired ones
    /// are still being cleared away, or once its batch's reply is full.
    pub fn receive(&mut self, step: &mut Step, wanted: &Receive) -> Vec<Message> {
        self.run_timers(step);
        let limit = MAX_TAKEN.min(wanted.max_messages as usize);
        let mut taken = Vec::new();
        let mut bytes = 0;
        for sequence in ready::first(&self.ready, step.rows, self.shelf, limit) {
            if step.reply_bytes_left == 0 {
                break;
            }
            let row = self.row(step.rows, sequence);
            bytes += u64::from(row.body_bytes);
            step.reply_bytes_left =
                step.reply_bytes_left.saturating_sub(u64::from(row.body_bytes) + VIEW_BYTES);
            taken.push((sequence, row));
            if bytes >= wanted.max_bytes.into() {
                break;
            }
        }
        if let Some(&(last, _)) = taken.last() {
            ready::remove_through(&mut self.ready, step.rows, self.shelf, last, taken.len());
            self.counts.ready -= taken.len() as u64;
        }
        let mut leased = Vec::with_capacity(taken.len());
        for (sequence, mut row) in taken {
            if has_expired(&row, step.now_ms) {
                self.erase(step, sequence, &row);
                continue;
            }
            row.deliveries = row.deliveries.saturating_add(1);
            row.secret = step.random();
            self.enter(step, sequence, &mut row, Status::Leased, wanted.lease_ms.max(1));
            step.rows.store(self.key(sequence), &row);
            leased.push(self.view(sequence, &row));
        }
        leased
    }

    pub fn complete(&mut self, step: &mut Step, claim: &Claim) -> bool {
        let Some(row) = self.claimed(step, claim) else { return false };
        self.remove(step, claim.sequence, &row);
        true
    }

    pub fn update(&mut self, step: &mut Step, change: Change) -> Option<Message> {
        let claim = change.claim?;
        let mut row = self.claimed(step, &claim)?;
        self.leave(step, claim.sequence, &row);
        let intent = change.intent();
        if let Some(mut body) = change.body {
            if change.keeps_properties {
                // Of two encodings in a row, the later one's data wins and their properties merge.
                let old: Body =
                    step.rows.load(tables::body(self.shelf, row.body_number)).unwrap_or_default();
                body = [&Body { data: Bytes::new(), ..old }.encode_to_vec(), &body[..]]
                    .concat()
                    .into();
            }
            self.delete_body(step, &row);
            self.write_body(step, &mut row, &body);
        }
        if intent != Intent::Renew {
            row.secret = step.random();
        }
        let is_held = row.deliveries > 0 && intent != Intent::Abandon;
        let hidden_as = if is_held { Status::Leased } else { Status::Delayed };
        self.enter(step, claim.sequence, &mut row, hidden_as, change.hide_ms);
        step.rows.store(self.key(claim.sequence), &row);
        Some(self.view(claim.sequence, &row))
    }

    /// Nothing in this queue changes by itself before this time.
    pub fn next_due(&self) -> Option<u64> {
        [timers::earliest(&self.reappearances), timers::earliest(&self.expiries), self.sweep.due_ms]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn has_timers_due(&self, now_ms: u64) -> bool {
        self.next_due().is_some_and(|time| time <= now_ms)
    }

    /// Expires and reveals what is due, as far as the entry's allowance goes.
    pub fn run_timers(&mut self, step: &mut Step) {
        let shelf = self.shelf;
        while step.chores_left > 0 && self.has_timers_due(step.now_ms) {
            for (sequence, row) in expiry::due(&mut self.sweep, step, shelf, self.head) {
                self.remove(step, sequence, &row);
            }
            let expiry = |time, sequence| tables::expiry(shelf, time, sequence);
            for sequence in timers::due(&mut self.expiries, step, expiry) {
                let row = self.row(step.rows, sequence);
                self.remove(step, sequence, &row);
            }
            let reappearance = |time, sequence| tables::reappearance(shelf, time, sequence);
            for sequence in timers::due(&mut self.reappearances, step, reappearance) {
                let mut row = self.row(step.rows, sequence);
                self.leave(step, sequence, &row);
                self.make_ready(step, sequence, &mut row);
                step.rows.store(self.key(sequence), &row);
            }
        }
    }

    pub fn peek(&self, rows: &dyn Rows, limit: usize) -> Vec<Message> {
        let sequences = ready::first(&self.ready, rows, self.shelf, limit.min(MAX_TAKEN));
        let mut bytes = 0;
        let show = |sequence| {
            let row = self.row(rows, sequence);
            let has_room = bytes < MAX_PEEK_BYTES;
            bytes += row.body_bytes;
            has_room.then(|| Message { secret: 0, ..self.view(sequence, &row) })
        };
        sequences.into_iter().map_while(show).collect()
    }

    /// Also returns whether any message follows them.
    pub fn browse(&self, rows: &dyn Rows, wanted: &Browse) -> (Vec<Message>, bool) {
        let limit = MAX_TAKEN.min(wanted.max_messages as usize);
        let mut found =
            rows.scan(self.key(wanted.from_sequence.max(self.head)), limit + 1).into_iter();
        let (mut shown, mut bytes) = (Vec::new(), 0);
        while shown.len() < limit
            && bytes < u64::from(wanted.max_bytes)
            && let Some((key, value)) = found.next()
        {
            let row: MessageRow = decode_row(value);
            bytes += u64::from(row.body_bytes);
            shown.push(Message { secret: 0, ..self.view(key.major, &row) });
        }
        (shown, found.next().is_some())
    }

    pub fn oldest_enqueued_ms(&self, rows: &dyn Rows) -> Option<u64> {
        (self.counts.messages() > 0).then(|| self.row(rows, self.head).enqueued_ms)
    }

    fn claimed(&self, step: &Step, claim: &Claim) -> Option<MessageRow> {
        let row: MessageRow = step.rows.load(self.key(claim.sequence))?;
        let id = message_id(self.tag, row.epoch, claim.sequence);
        // The lease's deadline is left unchecked, as in Azure: a slow worker that nobody has
        // overtaken did finish the job.
        let is_holder = row.secret == claim.secret && claim.id.is_none_or(|named| named == id);
        let holds = if claim.by_id { claim.id == Some(id) } else { is_holder };
        (holds && !has_expired(&row, step.now_ms)).then_some(row)
    }

    /// Gives a message that has no status one: ready, or `hidden_as` for a while.
    fn enter(
        &mut self,
        step: &mut Step,
        sequence: u64,
        row: &mut MessageRow,
        hidden_as: Status,
        hide_ms: u64,
    ) {
        row.visible_ms = step.after(hide_ms);
        if hide_ms == 0 {
            return self.make_ready(step, sequence, row);
        }
        row.set_status(hidden_as);
        *self.count_of(hidden_as) += 1;
        let timer = tables::reappearance(self.shelf, row.visible_ms, sequence);
        timers::insert(&mut self.reappearances, step.rows, timer);
    }

    fn make_ready(&mut self, step: &mut Step, sequence: u64, row: &mut MessageRow) {
        row.set_status(Status::Ready);
        self.counts.ready += 1;
        ready::insert(&mut self.ready, step.rows, self.shelf, sequence);
    }

    /// Takes a message's status away.
    fn leave(&mut self, step: &mut Step, sequence: u64, row: &MessageRow) {
        *self.count_of(row.status()) -= 1;
        if row.status() == Status::Ready {
            ready::remove(&mut self.ready, step.rows, self.shelf, sequence);
        } else {
            let timer = tables::reappearance(self.shelf, row.visible_ms, sequence);
            timers::remove(&mut self.reappearances, step.rows, timer);
        }
    }

    fn remove(&mut self, step: &mut Step, sequence: u64, row: &MessageRow) {
        self.leave(step, sequence, row);
        self.erase(step, sequence, row);
    }

    /// Deletes a message that has no status.
    fn erase(&mut self, step: &mut Step, sequence: u64, row: &MessageRow) {
        if let Some(time) = row.expires_ms.filter(|_| row.has_expiry_timer) {
            let timer = tables::expiry(self.shelf, time, sequence);
            timers::remove(&mut self.expiries, step.rows, timer);
        }
        self.delete_body(step, row);
        step.rows.delete(self.key(sequence));
        if sequence == self.head {
            self.head += 1;
            self.head_moved = true;
        }
    }

    fn write_body(&mut self, step: &mut Step, row: &mut MessageRow, body: &[u8]) {
        self.last_body += 1;
        (row.body_number, row.body_bytes) = (self.last_body, body.len() as u32);
        self.counts.bytes += u64::from(row.body_bytes);
        // A copy, because a slice would keep the whole entry in memory, unaccounted for.
        step.rows.insert(tables::body(self.shelf, self.last_body), Bytes::copy_from_slice(body));
    }

    fn delete_body(&mut self, step: &mut Step, row: &MessageRow) {
        self.counts.bytes -= u64::from(row.body_bytes);
        step.rows.delete(tables::body(self.shelf, row.body_number));
    }

    fn count_of(&mut self, status: Status) -> &mut u64 {
        match status {
            Status::Ready => &mut self.counts.ready,
            Status::Leased => &mut self.counts.leased,
            Status::Delayed => &mut self.counts.delayed,
        }
    }

    fn key(&self, sequence: u64) -> Key {
        tables::message(self.shelf, sequence)
    }

    fn row(&self, rows: &dyn Rows, sequence: u64) -> MessageRow {
        rows.load(self.key(sequence)).expect("an indexed message has a row")
    }

    fn view(&self, sequence: u64, row: &MessageRow) -> Message {
        Message {
            id: Some(message_id(self.tag, row.epoch, sequence)),
            sequence,
            secret: row.secret,
            enqueued_ms: row.enqueued_ms,
            expires_ms: row.expires_ms,
            visible_ms: row.visible_ms,
            deliveries: row.deliveries,
            body_number: row.body_number,
            body: Bytes::new(),
            status: row.status,
        }
    }
}

fn has_expired(row: &MessageRow, now_ms: u64) -> bool {
    row.expires_ms.is_some_and(|time| time <= now_ms)
}

/// Fills in bodies, and drops any message whose body has been deleted in the meantime.
pub fn attach_bodies(rows: &dyn Rows, shelf: u64, messages: &mut Vec<Message>) {
    messages.retain_mut(|message| {
        let body = rows.get(tables::body(shelf, message.body_number));
        body.map(|body| message.body = body).is_some()
    });
}
