//! A webhook or a mail server on loopback, which keeps what it is sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Received {
    /// The request's line and headers, or the letter's headers.
    pub head: String,
    pub body: String,
}

impl Received {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }
}

pub struct Inbox {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    taken: Mutex<Vec<Received>>,
    refuses: AtomicBool,
    refused: AtomicUsize,
}

impl Inbox {
    pub fn webhook() -> Self {
        Self::serving(Shared::answer_http)
    }

    pub fn mail() -> Self {
        Self::serving(Shared::answer_smtp)
    }

    fn serving(answer: fn(&Shared, TcpStream) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inbox = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = inbox.shared.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| drop(answer(&shared, it)))
        });
        inbox
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    /// Makes it answer with an error, and keep nothing.
    pub fn refuse(&self, refuses: bool) {
        self.shared.refuses.store(refuses, SeqCst);
    }

    pub fn refused(&self) -> usize {
        self.shared.refused.load(SeqCst)
    }

    pub fn all(&self) -> Vec<Received> {
        self.shared.taken.lock().unwrap().clone()
    }

    /// Waits for the message with this index.
    #[track_caller]
    pub fn nth(&self, index: usize) -> Received {
        eventually(&format!("message {index} arrives"), || self.all().get(index).cloned())
    }
}

fn lines_until(reader: &mut impl BufRead, end: &str) -> io::Result<String> {
    let lines = reader.lines().take_while(|line| !line.as_ref().is_ok_and(|line| line == end));
    Ok(lines.collect::<io::Result<Vec<_>>>()?.join("\n"))
}

impl Shared {
    fn take(&self, received: Received) -> bool {
        let refuses = self.refuses.load(SeqCst);
        self.refused.fetch_add(refuses.into(), SeqCst);
        self.taken.lock().unwrap().extend((!refuses).then_some(received));
        !refuses
    }

    fn answer_http(&self, stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&stream);
        let (head, mut body) = (lines_until(&mut reader, "")?, String::new());
        let length = head
            .lines()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let status = if !head.is_empty() && self.take(Received { head, body }) {
            "200 OK"
        } else {
            "500 Broken"
        };
        write!(&stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
    }

    fn answer_smtp(&self, stream: TcpStream) -> io::Result<()> {
        let (mut reader, mut command) = (BufReader::new(&stream), String::new());
        write!(&stream, "220 localhost\r\n")?;
        while reader.read_line(&mut command)? > 0 {
            let (command, mut is_taken) = (std::mem::take(&mut command), true);
            if command.starts_with("RCPT TO:<unknown@") {
                write!(&stream, "550 no such user\r\n")?;
                continue;
            }
            if command.starts_with("DATA") {
                write!(&stream, "354 go on\r\n")?;
                let (head, body) = (lines_until(&mut reader, "")?, lines_until(&mut reader, ".")?);
                // Undoes as much of quoted-printable as links need.
                is_taken =
                    self.take(Received { head, body: body.replace("=\n", "").replace("=3D", "=") });
            }
            write!(&stream, "{}\r\n", if is_taken { "250 OK" } else { "451 try later" })?;
        }
        Ok(())
    }
}
