use bytes::Bytes;
use prost::Message as _;
use zoneq_machine::{Key, Machine, Rows, Unreadable, check_version, decode_row};
use zoneq_proto::catalog::record::Kind;
use zoneq_proto::catalog::{
    Account, CatalogRow, Changes, Command, CreateAccount, Join, Record, Redundancy, Refusal, Reply,
    StartPartition, command, refusal, reply,
};

use crate::placement;
use crate::view::{View, charter_contents, key_of};

pub const DEFAULT_PARTITIONS: u32 = 16;
const MAX_PARTITIONS: u32 = 1024;
/// An epoch has eight bits for its region.
const MAX_REGIONS: usize = 256;
const RECORDS_PER_ANSWER: usize = 4096;

const CATALOG_ROW: Key = Key::new(Key::ROOT, 1, 0, 0);
const FIRST_RECORD: Key = Key::new(Key::ROOT, 2, 0, 0);

pub struct Catalog {
    row: CatalogRow,
    view: View,
}

impl Machine for Catalog {
    type Reply = Reply;

    fn load(rows: &dyn Rows) -> Result<Self, Unreadable> {
        let row: CatalogRow = rows.load(CATALOG_ROW).unwrap_or_default();
        check_version(row.version)?;
        let mut view = View::default();
        for (_, value) in rows.scan(FIRST_RECORD, usize::MAX) {
            view.learn(decode_row(value));
        }
        Ok(Self { row, view })
    }

    fn apply(&mut self, rows: &mut dyn Rows, entry: Bytes, _: bool) -> Result<Reply, Unreadable> {
        let command = Command::decode(entry)?;
        check_version(command.version)?;
        self.row.version = self.row.version.max(command.version);
        let result = match command.kind {
            Some(command::Kind::Join(join)) => self.join(rows, join),
            Some(command::Kind::CreateAccount(create)) => self.create_account(rows, create),
            Some(command::Kind::StartPartition(start)) => self.start_partition(rows, start),
            None => Err(invalid("the command is unknown")),
        };
        rows.store(CATALOG_ROW, &self.row);
        let done = |()| reply::Kind::Revision(self.view.revision());
        Ok(Reply { kind: Some(result.map_or_else(reply::Kind::Refusal, done)) })
    }
}

impl Catalog {
    pub fn revision(&self) -> u64 {
        self.view.revision()
    }

    pub fn changes_after(&self, revision: u64) -> Changes {
        let mut later = self.view.changes_after(revision);
        let records = later.by_ref().take(RECORDS_PER_ANSWER).cloned().collect();
        Changes { records, partial: later.next().is_some() }
    }

    fn write(&mut self, rows: &mut dyn Rows, kind: Kind) {
        let key = key_of(&kind);
        let record = Record { revision: self.view.revision() + 1, kind: Some(kind) };
        rows.store(key, &record);
        self.view.learn(record);
    }

    fn join(&mut self, rows: &mut dyn Rows, join: Join) -> Result<(), Refusal> {
        if let Some(charter) = join.charter.filter(|_| self.view.revision() == 0) {
            charter_contents(&charter).for_each(|kind| self.write(rows, kind));
            let replicas = charter.catalog.unwrap_or_default().replicas;
            self.row.last_replica = replicas.iter().map(|replica| replica.id).max().unwrap_or(0);
            let home = replicas.first().and_then(|replica| self.view.node(replica.node));
            self.row.regions.extend(home.map(|node| node.region.clone()));
        }
        if let Some(node) = join.node.filter(|node| self.view.node(node.id) != Some(node)) {
            self.write(rows, Kind::Node(node));
        }
        Ok(())
    }

    fn create_account(&mut self, rows: &mut dyn Rows, new: CreateAccount) -> Result<(), Refusal> {
        let redundancy = new.redundancy();
        let CreateAccount { name, partitions, keys, region, .. } = new;
        let is_plain = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !(3..=24).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(invalid("an account's name has 3 to 24 lower-case letters and digits"));
        }
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(invalid(format!("an account has 1 to {MAX_PARTITIONS} partitions")));
        }
        if redundancy == Redundancy::Unspecified {
            return Err(invalid("the redundancy tier is unknown"));
        }
        if let Some(existing) = self.view.account(&name) {
            // Keys are random, so the same keys mean the same request, sent again.
            return if existing.account.keys == keys {
                Ok(())
            } else {
                Err(refused(refusal::Kind::Exists, format!("account `{name}` already exists")))
            };
        }
        let (region, zone) = placement::home(&self.view, redundancy, &region)
            .map_err(|reason| refused(refusal::Kind::Unplaceable, reason))?;
        let epoch = placement::first_epoch(self.region_number(&region)?);
        self.row.last_account += 1;
        let (id, redundancy) = (self.row.last_account, redundancy.into());
        let account = Account { id, name, redundancy, region, zone, partitions, epoch, keys };
        self.write(rows, Kind::Account(account));
        Ok(())
    }

    fn region_number(&mut self, region: &str) -> Result<usize, Refusal> {
        let regions = &mut self.row.regions;
        if let Some(number) = regions.iter().position(|known| known == region) {
            return Ok(number);
        }
        if regions.len() == MAX_REGIONS {
            return Err(invalid(format!(
                "a cluster has accounts in {MAX_REGIONS} regions at most"
            )));
        }
        regions.push(region.to_owned());
        Ok(regions.len() - 1)
    }

    fn start_partition(
        &mut self,
        rows: &mut dyn Rows,
        start: StartPartition,
    ) -> Result<(), Refusal> {
        let owner = (self.view.account_by_id(start.account))
            .filter(|owner| start.partition < owner.account.partitions)
            .ok_or_else(|| invalid("there is no such partition"))?;
        if self.view.placement(start.account, start.partition).is_some() {
            return Ok(());
        }
        let nodes =
            placement::choose(&self.view, &owner.account, &start.avoid).ok_or_else(|| {
                refused(refusal::Kind::Unplaceable, "too few nodes remain for the account's tier")
            })?;
        let group = owner.group(start.partition);
        let placed = placement::founding_placement(group, &nodes, &mut self.row.last_replica);
        self.write(rows, Kind::Placement(placed));
        Ok(())
    }
}

fn refused(kind: refusal::Kind, reason: impl Into<String>) -> Refusal {
    Refusal { kind: kind.into(), reason: reason.into() }
}

fn invalid(reason: impl Into<String>) -> Refusal {
    refused(refusal::Kind::Invalid, reason)
}
