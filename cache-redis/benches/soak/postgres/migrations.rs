//! Changes that are made from outside, during traffic.

use super::{Database, Table};
use crate::{record::Via, shop::IDS};

impl Database {
    /// This changes which columns are keys, and so the tags of both the readers and the feed.
    pub fn toggle_index(&self) {
        if self
            .server
            .query("SELECT to_regclass('stocks_by_sku')")
            .is_empty()
        {
            self.server
                .run("CREATE INDEX CONCURRENTLY stocks_by_sku ON stocks (sku)");
        } else {
            self.server.run("DROP INDEX stocks_by_sku");
        }
    }

    /// Points the view at its other table.
    pub fn replace_view(&self) {
        let definition = self.server.query("SELECT pg_get_viewdef('offers')");
        let other = if definition.contains("offers_a") {
            "offers_b"
        } else {
            "offers_a"
        };
        let sql = format!(
            "BEGIN;
             CREATE OR REPLACE VIEW offers AS SELECT id, number FROM {other};
             UPDATE {other} SET number = nextval('versions');
             COMMIT"
        );
        self.change(Table::Offers, 0..IDS, Via::Migration, &sql);
    }

    pub fn rewrite_column(&self) {
        let sql = "ALTER TABLE prices ALTER number TYPE bigint USING nextval('versions')";
        self.change(Table::Prices, 0..IDS, Via::Migration, sql);
    }

    /// Detaches a partition, and attaches either a new table or the same one with other numbers.
    pub fn swap_partition(&self, is_new: bool) {
        let half = IDS / 2;
        let mut refill = String::new();
        if is_new {
            refill = format!(
                "DROP TABLE bins_low;
                 CREATE TABLE bins_low (LIKE bins INCLUDING ALL);
                 INSERT INTO bins_low SELECT id FROM ids WHERE id < {half};"
            );
        }
        let sql = format!(
            "BEGIN;
             ALTER TABLE bins DETACH PARTITION bins_low;
             {refill}
             UPDATE bins_low SET number = nextval('versions');
             ALTER TABLE bins ATTACH PARTITION bins_low FOR VALUES FROM (0) TO ({half});
             COMMIT"
        );
        self.change(Table::Bins, 0..half, Via::Migration, &sql);
    }

    /// Empties a table and fills it again. The stream shows that, so it is a change of rows.
    pub fn truncate(&self) {
        let sql = format!(
            "BEGIN; TRUNCATE notes; {}; COMMIT",
            Table::Notes.write("true")
        );
        self.change(Table::Notes, 0..IDS, Via::Outside, &sql);
    }

    /// The rows that are read come last, after many that are not.
    pub fn write_many_rows(&self) {
        let sql = format!(
            "BEGIN;
             INSERT INTO notes SELECT generate_series({IDS}, 30000);
             DELETE FROM notes WHERE id >= {IDS};
             {};
             COMMIT",
            Table::Notes.write("true")
        );
        self.change(Table::Notes, 0..IDS, Via::Outside, &sql);
    }
}
