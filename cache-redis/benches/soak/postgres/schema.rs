//! The tables, and the statements that read and write one row of each.

use serde::{Deserialize, Serialize};

use crate::{record::Version, shop::IDS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Table {
    /// It has the default replica identity.
    Prices,
    /// It is read by a text column, whose index comes and goes.
    Stocks,
    /// A write inserts a row, and a read takes the highest number.
    Notes,
    /// A view of one of two tables.
    Offers,
    /// It has two partitions.
    Bins,
    /// It leaves the publication, and comes back.
    Drafts,
}

impl Table {
    pub const ALL: [Self; 6] = [
        Self::Prices,
        Self::Stocks,
        Self::Notes,
        Self::Offers,
        Self::Bins,
        Self::Drafts,
    ];

    /// The record numbers the rows of all tables in one series.
    pub fn row(self, id: u32) -> u32 {
        self as u32 * IDS + id
    }

    pub fn version(self, (id, number): (i32, i64)) -> Version {
        Version {
            row: self.row(id as u32),
            number: number as u64,
        }
    }

    pub fn select(self) -> &'static str {
        match self {
            Self::Prices => "SELECT id, number FROM prices WHERE id = $1",
            Self::Stocks => "SELECT id, number FROM stocks WHERE sku = $1",
            Self::Notes => "SELECT id, max(number) FROM notes WHERE id = $1 GROUP BY id",
            Self::Offers => "SELECT id, number FROM offers WHERE id = $1",
            Self::Bins => "SELECT id, number FROM bins WHERE id = $1",
            Self::Drafts => "SELECT id, number FROM drafts WHERE id = $1",
        }
    }

    /// Gives a new number to each row whose id meets the condition.
    pub fn write(self, condition: &str) -> String {
        if self == Self::Notes {
            return format!(
                "INSERT INTO notes SELECT id, nextval('versions') FROM ids WHERE {condition} RETURNING id, number"
            );
        }
        format!(
            "UPDATE {self:?} SET number = nextval('versions') WHERE {condition} RETURNING id, number"
        )
    }
}

/// The workers' role is no superuser, and owns nothing.
pub fn create() -> String {
    format!(
        "CREATE ROLE shop LOGIN REPLICATION;
         ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE ON TABLES TO shop;
         CREATE SEQUENCE versions;
         GRANT USAGE ON versions TO shop;
         CREATE TABLE ids AS SELECT generate_series(0, {IDS} - 1) AS id;
         CREATE TABLE filler (id int);

         CREATE TABLE prices (id int PRIMARY KEY, number bigint NOT NULL DEFAULT 0);
         CREATE TABLE stocks (LIKE prices INCLUDING ALL, sku text NOT NULL);
         CREATE INDEX stocks_by_sku ON stocks (sku);
         ALTER TABLE stocks REPLICA IDENTITY FULL;
         CREATE TABLE notes (LIKE prices INCLUDING DEFAULTS, PRIMARY KEY (id, number));
         CREATE TABLE offers_a (LIKE prices INCLUDING ALL);
         CREATE TABLE offers_b (LIKE prices INCLUDING ALL);
         CREATE VIEW offers AS SELECT id, number FROM offers_a;
         CREATE TABLE bins (LIKE prices INCLUDING ALL) PARTITION BY RANGE (id);
         CREATE TABLE bins_low PARTITION OF bins FOR VALUES FROM (0) TO ({IDS} / 2);
         CREATE TABLE bins_high PARTITION OF bins FOR VALUES FROM ({IDS} / 2) TO ({IDS});
         CREATE TABLE drafts (LIKE prices INCLUDING ALL);

         INSERT INTO prices SELECT id FROM ids;
         INSERT INTO stocks SELECT id, 0, 'sku-' || id FROM ids;
         INSERT INTO notes SELECT id FROM ids;
         INSERT INTO offers_a SELECT id FROM ids;
         INSERT INTO offers_b SELECT id FROM ids;
         INSERT INTO bins SELECT id FROM ids;
         INSERT INTO drafts SELECT id FROM ids;
         CREATE PUBLICATION cache FOR TABLE prices, stocks, notes, offers_a, offers_b, bins, drafts"
    )
}
