//! Watches a stream for what the redis crate does not report: when bytes last moved, and why the
//! stream ended.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use super::fault::Fault;

#[derive(Default)]
pub struct Progress {
    /// When bytes last arrived.
    pub read_at: Option<Instant>,
    /// When a write that had to wait last went on. Other writes show nothing, since the system
    /// takes them for a frozen server too.
    pub resumed_at: Option<Instant>,
    /// Why the stream ended. The redis crate drops a cause that arrives before a command is sent.
    pub fault: Option<Fault>,
}

pub struct Watched<S> {
    stream: S,
    progress: Arc<Mutex<Progress>>,
    is_write_waiting: bool,
    has_write_failed: bool,
}

impl<S: Unpin> Watched<S> {
    pub fn new(stream: S, progress: Arc<Mutex<Progress>>) -> Self {
        Self {
            stream,
            progress,
            is_write_waiting: false,
            has_write_failed: false,
        }
    }

    /// Once a write has failed, all writes do nothing and return `done`. Reading goes on to the end
    /// of the stream, because what the server sent before it hung up says more.
    fn write<T>(
        &mut self,
        done: T,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.has_write_failed {
            return Poll::Ready(Ok(done));
        }
        let Poll::Ready(written) = write(Pin::new(&mut self.stream)) else {
            self.is_write_waiting = true;
            return Poll::Pending;
        };
        if self.is_write_waiting {
            self.is_write_waiting = false;
            self.progress.lock().resumed_at = Some(Instant::now());
        }
        self.has_write_failed = written.is_err();
        Poll::Ready(Ok(written.unwrap_or(done)))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        let mut progress = self.progress.lock();
        if let Err(error) = read {
            progress.fault.get_or_insert_with(|| Fault::of_io(&error));
            return Poll::Ready(Err(error));
        }
        let bytes = &buffer.filled()[start..];
        if progress.read_at.is_none()
            && let Some(fault) = Fault::of_first_bytes(bytes)
        {
            progress.fault = Some(fault);
            buffer.set_filled(start);
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        if !bytes.is_empty() {
            progress.read_at = Some(Instant::now());
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
