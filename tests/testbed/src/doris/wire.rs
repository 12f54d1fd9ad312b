//! Implements as much of the MySQL protocol as Doris needs for text queries.

use std::io::{self, Read, Write};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

/// What the recorded frontend advertises.
pub const CAPABILITIES: u32 = 0x0008_828C;
pub const CONNECT_WITH_DB: u32 = 0x8;
pub const SSL: u32 = 0x800;
pub const DEPRECATE_EOF: u32 = 0x0100_0000;
pub const PLUGIN: &[u8] = b"mysql_native_password\0";

pub const COM_QUIT: u8 = 0x01;
pub const COM_QUERY: u8 = 0x03;
pub const COM_PING: u8 = 0x0e;
pub const COM_RESET_CONNECTION: u8 = 0x1f;

pub const OK: u8 = 0x00;
pub const ERROR: u8 = 0xff;
const NULL: u8 = 0xfb;
const EOF: u8 = 0xfe;

/// A frontend's answer to a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The statement succeeded and has no result.
    Done,
    /// The column names, and the rows. A row may have too few cells.
    Rows(Vec<String>, Vec<Vec<Option<String>>>),
    /// The statement was refused.
    Failed(Failure),
}

/// An error packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// MySQL's error number.
    pub code: u16,
    /// The SQLSTATE.
    pub state: String,
    /// The error message.
    pub message: String,
}

/// Carries packets, and numbers each one after the last that passed either way.
pub struct Wire<S> {
    pub stream: S,
    pub sequence: u8,
}

/// Reads the fields of a packet. Past its end they are empty.
pub struct Fields<'a>(pub &'a [u8]);

impl<S: Read + Write> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, sequence: 0 }
    }

    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; 4];
        self.stream.read_exact(&mut header)?;
        self.sequence = header[3].wrapping_add(1);
        let mut packet = vec![0; Fields(&header).integer(3)];
        self.stream.read_exact(&mut packet)?;
        Ok(packet)
    }

    pub fn write(&mut self, packets: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for packet in packets.iter().map(AsRef::as_ref) {
            bytes.extend([&packet.len().to_le_bytes()[..3], &[self.sequence], packet].concat());
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.stream.write_all(&bytes)?;
        self.stream.flush()
    }

    pub fn send_command(&mut self, packet: &[u8]) -> io::Result<()> {
        self.sequence = 0;
        self.write(&[packet])
    }

    /// The packets of one whole reply.
    pub fn read_reply(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut packets = vec![self.read()?];
        // A result has one EOF after its columns and one after its rows.
        let mut ends = if packets[0].starts_with(&[OK]) { 0 } else { 2 };
        while ends > 0 && !is_error(&packets) {
            let packet = self.read()?;
            ends -= usize::from(is_eof(&packet));
            packets.push(packet);
        }
        Ok(packets)
    }
}

pub fn is_error(reply: &[Vec<u8>]) -> bool {
    reply.last().is_some_and(|packet| packet.starts_with(&[ERROR]))
}

fn is_eof(packet: &[u8]) -> bool {
    packet.starts_with(&[EOF]) && packet.len() < 9
}

impl Reply {
    pub(super) fn failed(code: u16, state: &str, message: String) -> Self {
        Self::Failed(Failure { code, state: state.into(), message })
    }

    /// Doris gives nearly every error this one code.
    pub(super) fn refused(message: String) -> Self {
        Self::failed(1105, "HY000", message)
    }

    pub(super) fn encode(&self) -> Vec<Vec<u8>> {
        match self {
            Self::Done => vec![vec![OK; 7]],
            Self::Failed(Failure { code, state, message }) => {
                let text = format!("#{state}{message}");
                vec![[&[ERROR], &code.to_le_bytes()[..], text.as_bytes()].concat()]
            }
            Self::Rows(columns, rows) => {
                const TEXT_TYPE: &[u8] = b"\x0c\x21\0\xff\0\0\0\xfe\0\0\0\0\0";
                let column = |name: &String| {
                    let names = ["def", "", "", "", name, name].map(|text| cell(Some(text)));
                    [&names.concat(), TEXT_TYPE].concat()
                };
                let row = |row: &Vec<Option<String>>| -> Vec<u8> {
                    row.iter().flat_map(|text| cell(text.as_deref())).collect()
                };
                let end = || [vec![EOF, 0, 0, 0, 0]];
                let head = [length(columns.len())].into_iter().chain(columns.iter().map(column));
                head.chain(end()).chain(rows.iter().map(row)).chain(end()).collect()
            }
        }
    }

    pub(super) fn decode(packets: &[Vec<u8>]) -> Self {
        if is_error(packets) {
            let mut fields = Fields(&packets[packets.len() - 1][1..]);
            let code = fields.integer(2) as u16;
            let state = text(fields.bytes(6)).replace('#', "");
            return Self::failed(code, &state, text(fields.0));
        }
        let mut parts = packets[1..].split(|packet| is_eof(packet));
        let (Some(columns), Some(rows)) = (parts.next(), parts.next()) else { return Self::Done };
        let columns = columns.iter().filter_map(|packet| Fields(packet).nth(4)?).collect();
        Self::Rows(columns, rows.iter().map(|packet| Fields(packet).collect()).collect())
    }
}

fn length(length: usize) -> Vec<u8> {
    let bytes = length.to_le_bytes();
    match length {
        0..251 => vec![bytes[0]],
        251..0x1_0000 => [&[0xfc], &bytes[..2]].concat(),
        _ => [&[0xfd], &bytes[..3]].concat(),
    }
}

fn cell(text: Option<&str>) -> Vec<u8> {
    text.map_or(vec![NULL], |text| [&length(text.len()), text.as_bytes()].concat())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count.min(self.0.len()));
        self.0 = rest;
        taken
    }

    pub fn integer(&mut self, size: usize) -> usize {
        self.bytes(size).iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    }

    pub fn until_nul(&mut self) -> String {
        let found = self.bytes(self.0.iter().take_while(|byte| **byte != 0).count());
        self.bytes(1);
        text(found)
    }
}

/// Yields the cells of a row.
impl Iterator for Fields<'_> {
    type Item = Option<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let length = match *self.bytes(1).first()? {
            NULL => return Some(None),
            0xfc => self.integer(2),
            0xfd => self.integer(3),
            length => length.into(),
        };
        Some(Some(text(self.bytes(length))))
    }
}

/// The answer to a `mysql_native_password` challenge.
pub fn proof(password: &str, challenge: &[u8]) -> Vec<u8> {
    if password.is_empty() {
        return Vec::new();
    }
    let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec();
    let hash = sha1(password.as_bytes());
    let mask = sha1(&[challenge, &sha1(&hash)].concat());
    hash.iter().zip(mask).map(|(hash, mask)| hash ^ mask).collect()
}
