//! A partition's queues: found by name, kept in memory, and ordered by their next timer.

use std::collections::{BTreeMap, BTreeSet};

use zoneq_machine::{Rows, decode_row};

use crate::queue::Queue;
use crate::step::Step;
use crate::tables;

#[derive(Default)]
pub struct Queues {
    ids: BTreeMap<String, u64>,
    by_id: BTreeMap<u64, Queue>,
    /// Next timer and id, of the queues that are not in `open`.
    schedule: BTreeSet<(u64, u64)>,
    /// The queues that the current entry may have changed.
    open: BTreeSet<u64>,
    /// Names of the queues that it has deleted.
    deleted: Vec<String>,
}

impl Queues {
    pub fn load(rows: &dyn Rows) -> Self {
        let mut queues = Self::default();
        for (key, value) in rows.scan(tables::queue(0), usize::MAX) {
            let queue = Queue::from_row(decode_row(value));
            queues.schedule.extend(queue.next_due().map(|time| (time, key.major)));
            queues.ids.insert(queue.name.clone(), key.major);
            queues.by_id.insert(key.major, queue);
        }
        queues
    }

    pub fn find(&self, name: &str) -> Option<(u64, &Queue)> {
        self.ids.get(name).map(|id| (*id, &self.by_id[id]))
    }

    /// Names and ids in name order.
    pub fn names_from(&self, first: &str) -> impl Iterator<Item = (&String, &u64)> + use<'_> {
        self.ids.range(first.to_owned()..)
    }

    pub fn create(&mut self, step: &mut Step, name: String) -> u64 {
        let id = step.new_id();
        self.ids.insert(name.clone(), id);
        self.by_id.insert(id, Queue::new(name, step));
        self.open.insert(id);
        id
    }

    pub fn delete(&mut self, step: &mut Step, id: u64) {
        let queue = std::mem::take(self.edit(id));
        step.rows.drop_owner(queue.shelf);
        step.rows.delete(tables::queue(id));
        step.rows.delete(tables::metadata(id));
        self.ids.remove(&queue.name);
        self.by_id.remove(&id);
        self.open.remove(&id);
        self.deleted.push(queue.name);
    }

    pub fn edit(&mut self, id: u64) -> &mut Queue {
        let queue = self.by_id.get_mut(&id).expect("ids come from this map");
        if self.open.insert(id)
            && let Some(time) = queue.next_due()
        {
            self.schedule.remove(&(time, id));
        }
        queue
    }

    pub fn next_due(&self) -> Option<u64> {
        self.schedule.first().map(|&(time, _)| time)
    }

    pub fn run_timers(&mut self, step: &mut Step) {
        while let Some(&(time, id)) = self.schedule.first()
            && time <= step.now_ms
            && step.chores_left > 0
        {
            // Half, so that one queue with a mass of timers cannot starve the others.
            let kept_back = step.chores_left / 2;
            step.chores_left -= kept_back;
            self.edit(id).run_timers(step);
            step.chores_left += kept_back;
        }
    }

    /// Stores each changed queue once, however many commands changed it. Returns those for which a
    /// receiver should stop waiting.
    pub fn finish(&mut self, rows: &mut dyn Rows) -> Vec<String> {
        let mut woken = std::mem::take(&mut self.deleted);
        while let Some(id) = self.open.pop_first() {
            let queue = self.by_id.get_mut(&id).expect("deleted queues are not open");
            let row = queue.finish(rows);
            rows.store(tables::queue(id), &row);
            self.schedule.extend(queue.next_due().map(|time| (time, id)));
            woken.extend((queue.counts.ready > 0).then_some(row.name));
        }
        woken
    }
}
