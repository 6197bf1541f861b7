//! A link that breaks a feed: it loses some rows, and passes on every commit.

use std::{io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
};

/// It runs until the test's runtime ends.
pub struct Relay {
    pub port: u16,
}

impl Relay {
    /// `kind` is the first byte of the pgoutput messages to lose.
    pub async fn losing(kind: u8, upstream: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, kind, upstream));
            }
        });
        Self { port }
    }
}

async fn forward(mut client: TcpStream, kind: u8, upstream: u16) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let replies = async {
        loop {
            let tag = from_server.read_u8().await?;
            let length = from_server.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            from_server.read_exact(&mut body).await?;
            // CopyData that holds XLogData, whose header takes 25 bytes.
            let is_lost = tag == b'd' && body[0] == b'w' && body[25] == kind;
            if !is_lost {
                let message = [&[tag], &length.to_be_bytes()[..], &body].concat();
                to_client.write_all(&message).await?;
            }
        }
    };
    tokio::select! {
        result = copy(&mut from_client, &mut to_server) => result.map(drop),
        result = replies => result,
    }
}
