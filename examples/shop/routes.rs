//! The shop's HTTP interface.

use axum::{
    Router,
    extract::{Path, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::IntoResponse,
    routing::{get, post},
};
use cache_core::{consistent, observe};
use examples::Db;

use crate::catalog;

pub fn routes(db: Db) -> Router {
    Router::new()
        .route("/products/{id}", get(page))
        .route("/search/{text}", get(search))
        .route("/products/{id}/price/{cents}", post(set_price))
        .route("/products/{id}/rate/{stars}", post(rate))
        .route("/products/{id}/add/{name}/{cents}", post(add_product))
        .layer(middleware::from_fn(cache_layer))
        .with_state(db)
}

/// `consistent` shows users their own writes, whichever instance took them. `observe` tells a hit.
async fn cache_layer(request: Request, next: Next) -> impl IntoResponse {
    let (response, observed) = consistent(observe(next.run(request))).await;
    let outcome = if observed.is_hit() { "HIT" } else { "MISS" };
    ([("x-cache", outcome)], response)
}

type Reply<T> = Result<T, StatusCode>;

async fn page(db: State<Db>, Path(id): Path<u32>) -> Reply<String> {
    let page = catalog::page(&db, id).await.map_err(failed)?;
    page.ok_or(StatusCode::NOT_FOUND)
}

async fn search(db: State<Db>, Path(text): Path<String>) -> Reply<String> {
    let found = catalog::search(&db, &text).await.map_err(failed)?;
    Ok(found.join("; "))
}

async fn set_price(db: State<Db>, Path((id, cents)): Path<(u32, u32)>) -> Reply<()> {
    catalog::set_price(&db, id, cents).await.map_err(failed)
}

async fn rate(db: State<Db>, Path((id, stars)): Path<(u32, u8)>) -> Reply<()> {
    catalog::rate(&db, id, stars).await.map_err(failed)
}

async fn add_product(db: State<Db>, Path(product): Path<(u32, String, u32)>) -> Reply<()> {
    let (id, name, cents) = product;
    let added = catalog::add_product(&db, id, name, cents).await;
    added.map_err(failed)
}

fn failed(error: anyhow::Error) -> StatusCode {
    eprintln!("{error:#}");
    StatusCode::INTERNAL_SERVER_ERROR
}
