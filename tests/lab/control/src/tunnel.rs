// SPDX-License-Identifier: GPL-2.0

//! TCP connections that are carried over a guest's line, for `--forward`.
//!
//! The launcher and the agent each hold one socket of a connection. Only a few frames may be on
//! their way in each direction, so a slow reader slows its writer, and nobody else.

use crate::{Frame, Kind};
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

const CHUNK: usize = 1 << 15;
/// How many frames of data may await their [`Kind::Taken`].
const WINDOW: usize = 8;

/// One end of a connection. Dropping it closes the socket, once that has what has arrived.
struct Tunnel {
    data: Sender<Vec<u8>>,
    credits: Sender<()>,
}

/// The connections at one end of a line, by channel.
#[derive(Default)]
pub struct Tunnels(HashMap<u64, Tunnel>);

impl Tunnels {
    /// Carries the socket that `connect` gives. Frames for the other end go to `send`.
    pub fn open(
        &mut self,
        channel: u64,
        connect: impl FnOnce() -> io::Result<TcpStream> + Send + 'static,
        send: impl Fn(Frame) + Send + Sync + 'static,
    ) {
        let (data, chunks) = mpsc::channel();
        let (credits, window) = mpsc::channel();
        (0..WINDOW).for_each(|_| _ = credits.send(()));
        self.0.insert(channel, Tunnel { data, credits });
        thread::spawn(move || {
            let send = |kind, payload: &[u8]| send(Frame::new(channel, kind, payload));
            let socket = match connect() {
                Ok(socket) => socket,
                Err(error) => return send(Kind::Close, error.to_string().as_bytes()),
            };
            let _ = socket.set_nodelay(true);
            thread::scope(|scope| {
                let writer = scope.spawn(|| write_all(&socket, chunks, send));
                read_all(&socket, &window, send);
                // If the other end has gone, the program here may read no more until it can write.
                while !writer.is_finished() && matches!((&socket).read(&mut [0; CHUNK]), Ok(1..)) {}
            });
            send(Kind::Close, &[]);
        });
    }

    /// Takes a frame from the other end. One for a connection that has ended is ignored.
    pub fn take(&mut self, frame: Frame) {
        match (frame.kind, self.0.get(&frame.channel)) {
            (Kind::Data, Some(tunnel)) => _ = tunnel.data.send(frame.payload),
            (Kind::Taken, Some(tunnel)) => _ = tunnel.credits.send(()),
            (Kind::Close, _) => _ = self.0.remove(&frame.channel),
            _ => {}
        }
    }
}

fn read_all(mut socket: &TcpStream, window: &Receiver<()>, send: impl Fn(Kind, &[u8])) {
    let mut buffer = vec![0; CHUNK];
    while window.recv().is_ok() {
        let length = socket.read(&mut buffer).unwrap_or(0);
        send(Kind::Data, &buffer[..length]);
        if length == 0 {
            break;
        }
    }
}

fn write_all(mut socket: &TcpStream, chunks: Receiver<Vec<u8>>, send: impl Fn(Kind, &[u8])) {
    for chunk in chunks {
        if chunk.is_empty() {
            break;
        } else if socket.write_all(&chunk).is_err() {
            send(Kind::Close, &[]);
            break;
        }
        send(Kind::Taken, &[]);
    }
    // The reading side stays open until the socket is dropped. Once that side is shut down, Linux
    // never reopens a full window, and a program that is blocked in a write stays so for a minute.
    let _ = socket.shutdown(Shutdown::Write);
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;
    use std::time::Duration;

    fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        near.set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        (near, listener.accept().unwrap().0)
    }

    /// Two sockets with a tunnel between them, and a message for each end that has let go of it.
    fn joined() -> ([TcpStream; 2], Receiver<()>) {
        let (ended, ends) = mpsc::channel();
        let ((to_a, for_a), (to_b, for_b)) = (mpsc::channel(), mpsc::channel());
        let sockets = [(for_a, to_b), (for_b, to_a)].map(|(frames, peer)| {
            let ((outer, inner), ended) = (pair(), ended.clone());
            let mut tunnels = Tunnels::default();
            tunnels.open(7, || Ok(inner), move |frame| _ = peer.send(frame));
            thread::spawn(move || {
                // This ends only when the threads of the other end have.
                frames.iter().for_each(|frame| tunnels.take(frame));
                assert!(tunnels.0.is_empty());
                ended.send(())
            });
            outer
        });
        (sockets, ends)
    }

    fn expect_both_to_end(ends: &Receiver<()>) {
        (0..2).for_each(|_| ends.recv_timeout(Duration::from_secs(60)).unwrap());
    }

    #[test]
    fn an_answer_comes_after_the_request_has_ended() {
        let ([mut client, mut server], ends) = joined();
        let request: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
        thread::spawn(move || {
            let mut all = Vec::new();
            server.read_to_end(&mut all).unwrap();
            server.write_all(&all).unwrap();
        });
        client.write_all(&request).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut answer = Vec::new();
        client.read_to_end(&mut answer).unwrap();
        assert!(answer == request);
        expect_both_to_end(&ends);
    }

    #[test]
    fn a_reader_that_stalls_stops_its_writer_and_one_that_leaves_ends_it() {
        let ([client, mut server], ends) = joined();
        let mut flood = |patience| {
            server.set_write_timeout(Some(patience)).unwrap();
            (0..256).find_map(|_| server.write_all(&[0; 1 << 20]).err())
        };
        let stalled = flood(Duration::from_millis(300));
        assert_eq!(stalled.unwrap().kind(), io::ErrorKind::WouldBlock);
        drop(client);
        let ended = flood(Duration::from_secs(60));
        assert_ne!(ended.unwrap().kind(), io::ErrorKind::WouldBlock);
        expect_both_to_end(&ends);
    }

    /// The order in which a busy host may run the two threads of a tunnel whose other end has gone.
    #[test]
    fn a_stalled_writer_is_ended_even_if_its_data_is_drained_last() {
        let (mut server, socket) = pair();
        let mut flood = |patience| {
            server.set_write_timeout(Some(patience)).unwrap();
            (0..256).find_map(|_| server.write_all(&[0; 1 << 20]).err())
        };
        flood(Duration::from_millis(300));
        let (_, no_chunks) = mpsc::channel();
        write_all(&socket, no_chunks, |_, _| {});
        socket.set_nonblocking(true).unwrap();
        let _ = io::copy(&mut &socket, &mut io::sink());
        drop(socket);
        let ended = flood(Duration::from_secs(20));
        assert_ne!(ended.unwrap().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_client_that_leaves_a_connection_full_in_both_directions_ends_it() {
        let ([mut client, server], ends) = joined();
        thread::spawn(move || io::copy(&mut &server, &mut &server));
        let patience = Duration::from_millis(300);
        client.set_write_timeout(Some(patience)).unwrap();
        while client.write_all(&[0; 1 << 20]).is_ok() {}
        drop(client);
        expect_both_to_end(&ends);
    }
}
