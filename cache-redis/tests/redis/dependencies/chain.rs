//! A page that is built through three nested calls, and every way to change the row beneath it.

use std::collections::HashMap;

use cache_core::{cached, consistent, invalidate_tag, invalidates, refresh, tag};
use tokio::sync::Notify;

use crate::app::{App, Db};

/// The functions of the chain, from the outside in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Page,
    Panels,
    Widget,
    Price,
}

/// One request's view of the database.
pub struct Request {
    db: Db,
    /// This body waits for `resume` once it has its value.
    pub pauses_at: Option<Level>,
    pub paused: Notify,
    pub resume: Notify,
}

impl Request {
    pub fn new(db: &Db) -> Self {
        Self {
            db: db.clone(),
            pauses_at: None,
            paused: Notify::new(),
            resume: Notify::new(),
        }
    }

    async fn leave(&self, level: Level, value: u64) -> u64 {
        if self.pauses_at == Some(level) {
            self.paused.notify_one();
            self.resume.notified().await;
            // A body that runs again does not wait.
            self.resume.notify_one();
        }
        value
    }
}

#[cached(ttl = 600, skip(request), name = "page")]
pub async fn page(request: &Request, id: u64) -> u64 {
    let value = panels(request, &[id]).await[&id];
    request.leave(Level::Page, value).await
}

#[cached(ttl = 600, skip(request), batch)]
pub async fn panels(request: &Request, ids: &[u64]) -> HashMap<u64, u64> {
    let mut panels = HashMap::new();
    for &id in ids {
        let value = widget(request, id).await;
        panels.insert(id, request.leave(Level::Panels, value).await);
    }
    panels
}

#[cached(ttl = 600, skip(request), tiers = l1)]
pub async fn widget(request: &Request, id: u64) -> u64 {
    let value = price(request, id).await;
    request.leave(Level::Widget, value).await
}

#[cached(ttl = 600, skip(request), name = "chained price", tags = ["early:{id}"])]
pub async fn price(request: &Request, id: u64) -> u64 {
    let value = request.leave(Level::Price, request.db.load(id).await).await;
    tag(format!("late:{id}"));
    value
}

#[invalidates(keys = [price(id)])]
async fn set_price(db: &Db, id: u64) {
    db.update(id);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Key,
    Tag,
    LateTag,
    All,
    Many,
    Through,
    Refresh,
    Attribute,
}

impl Write {
    pub const ALL: [Self; 8] = [
        Self::Key,
        Self::Tag,
        Self::LateTag,
        Self::All,
        Self::Many,
        Self::Through,
        Self::Refresh,
        Self::Attribute,
    ];

    /// Whether one call invalidates several rows.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::All | Self::Many)
    }

    /// Updates the rows, and tells the current instance. Only a shared write takes several.
    pub async fn run(self, db: &Db, ids: &[u64]) {
        let (id, cache) = (ids[0], price_cache());
        if !matches!(self, Self::Through | Self::Attribute) {
            ids.iter().for_each(|&id| _ = db.update(id));
        }
        match self {
            Self::Key => _ = cache.invalidate(&id).await.unwrap(),
            Self::Tag => _ = invalidate_tag(format!("early:{id}")).await.unwrap(),
            Self::LateTag => _ = invalidate_tag(format!("late:{id}")).await.unwrap(),
            Self::All => _ = cache.invalidate_all().await.unwrap(),
            Self::Many => _ = cache.invalidate_many(ids.to_vec()).await.unwrap(),
            Self::Through => _ = cache.write_through(&id, async { db.update(id) }).await,
            Self::Refresh => _ = refresh(price(&Request::new(db), id)).await,
            Self::Attribute => set_price(db, id).await,
        }
    }
}

pub async fn read_page(app: &App, db: &Db, id: u64) -> u64 {
    app.instance.scope(page(&Request::new(db), id)).await
}

/// Waits until the instance has heard every invalidation so far.
pub async fn catch_up(app: &App) {
    app.instance.scope(consistent(async {})).await;
}
