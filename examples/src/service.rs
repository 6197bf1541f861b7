//! Runs an axum application on loopback, so that an example can send it requests.

use anyhow::Result;
use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
};
use cache_core::Instance;
use reqwest::{Client, Method, Response};
use tokio::net::TcpListener;

/// A running instance of a service, and a client for it.
pub struct Service {
    /// A real service is one process, and uses the default instance without naming it.
    pub instance: Instance,
    url: String,
    client: Client,
}

impl Service {
    /// Serves `routes` with `instance` as the current one.
    pub async fn start(instance: Instance, routes: Router) -> Result<Self> {
        let scope = |State(instance): State<Instance>, request: Request, next: Next| {
            instance.scope(next.run(request))
        };
        let app = routes.layer(middleware::from_fn_with_state(instance.clone(), scope));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(Self {
            instance,
            url,
            client: Client::builder().no_proxy().build()?,
        })
    }

    /// Fails unless the status is a success.
    pub async fn get(&self, path: &str) -> Result<Response> {
        self.send(Method::GET, path).await
    }

    /// Fails unless the status is a success.
    pub async fn post(&self, path: &str) -> Result<Response> {
        self.send(Method::POST, path).await
    }

    async fn send(&self, method: Method, path: &str) -> Result<Response> {
        let request = self.client.request(method, format!("{}{path}", self.url));
        Ok(request.send().await?.error_for_status()?)
    }
}
