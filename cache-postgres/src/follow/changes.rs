//! Turns changed rows into tags, in bounded memory.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use super::stream::{Attribute, Cell, Message, Row};
use crate::schema::{Catalog, Column, Table};

/// If more values of one key change at once, all of that key's values count as changed.
const MOST_VALUES: usize = 2000;

pub(super) struct Changes<'a> {
    catalog: &'a Catalog,
    layouts: HashMap<u32, Layout<'a>>,
    /// The tags of tables and of whole keys.
    wide: HashSet<&'a str>,
    /// The tags of values, by the tag of their key.
    values: HashMap<&'a str, HashSet<String>>,
}

/// Where a table's keys are in its streamed rows.
struct Layout<'a> {
    table: &'a Table,
    keys: Vec<Key<'a>>,
}

#[derive(Clone, Copy)]
struct Key<'a> {
    column: &'a Column,
    place: Option<usize>,
    has_old_values: bool,
}

impl<'a> Changes<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            layouts: HashMap::new(),
            wide: HashSet::new(),
            values: HashMap::new(),
        }
    }

    /// A table that the catalogue lacks is passed over, since no value of its generation depends on it.
    pub fn add(&mut self, message: &Message<'_>) {
        match message {
            Message::Relation { id, columns } => self.learn(*id, columns),
            Message::Insert { id, new } => self.add_row(*id, None, Some(new), false),
            Message::Update { id, old, new } => self.add_row(*id, old.as_ref(), Some(new), true),
            Message::Delete { id, old } => self.add_row(*id, Some(old), None, true),
            Message::Truncate { ids } => {
                for table in ids.iter().filter_map(|id| self.catalog.by_id.get(id)) {
                    self.wide.extend(table.all_tags());
                }
            }
            Message::Other => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wide.is_empty()
    }

    pub fn take_tags(&mut self) -> Vec<String> {
        let mut tags = Vec::new();
        for (key, values) in mem::take(&mut self.values) {
            if !self.wide.contains(key) {
                tags.extend(values);
            }
        }
        tags.extend(mem::take(&mut self.wide).into_iter().map(str::to_owned));
        tags
    }

    fn learn(&mut self, id: u32, attributes: &[Attribute<'_>]) {
        let Some(table) = self.catalog.by_id.get(&id) else {
            return;
        };
        let mut keys = Vec::new();
        for column in table.keys() {
            let is_it = |attribute: &Attribute<'_>| attribute.name == column.name.as_bytes();
            let place = attributes.iter().position(is_it);
            // Both must agree. The catalogue may be a moment old, and the stream gives the root's
            // identity for rows that were logged under a partition's.
            let is_in_identity = place.is_some_and(|place| attributes[place].is_in_identity);
            keys.push(Key {
                column,
                place,
                has_old_values: column.has_old_values && is_in_identity,
            });
        }
        self.layouts.insert(id, Layout { table, keys });
    }

    fn add_row(&mut self, id: u32, old: Option<&Row<'_>>, new: Option<&Row<'_>>, existed: bool) {
        let Some(Layout { table, keys }) = self.layouts.get(&id) else {
            return;
        };
        self.wide.insert(&table.tag);
        for key in keys {
            let tag = &*key.column.tag;
            if self.wide.contains(tag) {
                continue;
            }
            let values = self.values.entry(tag).or_default();
            let is_known = (key.has_old_values || !existed) && key.add(old, new, values).is_some();
            if !is_known || values.len() > MOST_VALUES {
                self.wide.insert(tag);
            }
        }
    }
}

impl Key<'_> {
    /// `None` if a value is unknown.
    fn add(
        &self,
        old: Option<&Row<'_>>,
        new: Option<&Row<'_>>,
        tags: &mut HashSet<String>,
    ) -> Option<()> {
        let mut before = None;
        for row in [old, new].into_iter().flatten() {
            let cell = *row.get(self.place?)?;
            match cell {
                _ if before == Some(cell) => {}
                Cell::Text(text) => _ = tags.insert(self.column.tag_of(text)?),
                Cell::Null => {}
                Cell::Unchanged if matches!(before, Some(Cell::Text(_))) => {}
                Cell::Unchanged => return None,
            }
            before = Some(cell);
        }
        Some(())
    }
}
