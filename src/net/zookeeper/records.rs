//! ZooKeeper's requests and replies. Numbers are big-endian, and bytes follow their length.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;

use crate::net::network::Node;

const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
pub const PING: i32 = 11;
const MULTI_READ: i32 = 22;
const SASL: i32 = 102;
pub const CLOSE: i32 = -11;
/// The operation in the header that ends a list, or that comes before an error.
const NO_OPERATION: i32 = -1;

pub const NO_NODE: i32 = -101;

/// No list of a real cluster is longer, and a name of four bytes would take 24 in memory.
const MOST_CHILDREN: i32 = 1_000_000;

/// An operation and its arguments.
pub type Request = (i32, Vec<u8>);

fn put_bytes(body: &mut Vec<u8>, bytes: &[u8]) {
    body.put_i32(bytes.len().try_into().unwrap_or(i32::MAX));
    body.put_slice(bytes);
}

pub fn get_bytes(body: &mut Bytes) -> io::Result<Bytes> {
    // A length of -1 stands for null.
    let length = usize::try_from(body.try_get_i32()?).unwrap_or(0);
    if length > body.len() {
        return Err(io::Error::other("a reply is cut short"));
    }
    Ok(body.split_to(length))
}

/// Asks for a new session, of this many milliseconds.
pub fn greeting(timeout: i32) -> Vec<u8> {
    let mut body = vec![0; 12]; // The protocol's version, and the last transaction seen.
    body.put_i32(timeout);
    body.put_i64(0); // No earlier session, and so no password for one.
    put_bytes(&mut body, &[0; 16]);
    body.put_u8(0); // A server that is cut off from the others will not do.
    body
}

/// Returns the session's timeout in milliseconds.
pub fn granted_timeout(mut reply: Bytes) -> io::Result<i32> {
    reply.try_get_i32()?;
    Ok(reply.try_get_i32()?)
}

fn with_bytes(operation: i32, bytes: &[u8]) -> Request {
    let mut body = Vec::new();
    put_bytes(&mut body, bytes);
    (operation, body)
}

pub fn sasl(token: &[u8]) -> Request {
    with_bytes(SASL, token)
}

pub fn sync() -> Request {
    with_bytes(SYNC, b"/")
}

pub fn list(path: &str) -> Request {
    let (operation, mut body) = with_bytes(GET_CHILDREN, path.as_bytes());
    body.put_u8(0); // No watch.
    (operation, body)
}

pub fn names(mut reply: Bytes) -> io::Result<Vec<String>> {
    let count = reply.try_get_i32()?;
    if count > MOST_CHILDREN {
        return Err(io::Error::other(format!("a znode has more than {MOST_CHILDREN} children")));
    }
    let name = |_| String::from_utf8(get_bytes(&mut reply)?.into()).map_err(io::Error::other);
    (0..count).map(name).collect()
}

pub fn read_all(paths: &[String]) -> Request {
    let put_header = |body: &mut Vec<u8>, operation: i32| {
        body.put_i32(operation);
        body.put_u8((operation == NO_OPERATION).into());
        body.put_i32(-1);
    };
    let mut body = Vec::new();
    for path in paths {
        put_header(&mut body, GET_DATA);
        put_bytes(&mut body, path.as_bytes());
        body.put_u8(0); // No watch.
    }
    put_header(&mut body, NO_OPERATION);
    (MULTI_READ, body)
}

/// Reads the reply to [`read_all`] for `count` paths.
pub fn nodes(mut reply: Bytes, count: usize) -> io::Result<Vec<Option<Node>>> {
    let node = |_| {
        let operation = reply.try_get_i32()?;
        let is_end = reply.try_get_u8()? != 0;
        reply.try_get_i32()?;
        if is_end {
            return Err(io::Error::other("a reply is cut short"));
        } else if operation != GET_DATA {
            return match reply.try_get_i32()? {
                NO_NODE => Ok(None),
                code => Err(refusal(code)),
            };
        }
        let data = get_bytes(&mut reply)?.to_vec();
        let first_version = reply.try_get_i64()?;
        let version = reply.try_get_i64()?;
        let created_at =
            Timestamp::from_millisecond(reply.try_get_i64()?).map_err(io::Error::other)?;
        // The rest of the znode's Stat is not needed.
        reply.try_copy_to_slice(&mut [0; 44])?;
        Ok(Some(Node { data, version, first_version, created_at }))
    };
    (0..count).map(node).collect()
}

pub fn refusal(code: i32) -> io::Error {
    io::Error::other(match code {
        -102 => "its ACLs do not let this user read Fluss's znodes".into(),
        -115 => "it refused the login".into(),
        -124 => "it takes no client without a login".into(),
        -6 => "it is older than ZooKeeper 3.6".into(),
        _ => format!("it answered with error {code}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::noise;

    #[test]
    fn a_damaged_reply_gives_an_error_or_one_result_for_each_path() {
        let found = [&[0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 1, b'x'][..], &[0; 68]].concat();
        let missing =
            [[255, 255, 255, 255, 0].as_slice(), &[0; 4], &NO_NODE.to_be_bytes()].concat();
        let whole = [found, missing].concat();
        let read = nodes(whole.clone().into(), 2).unwrap();
        assert_eq!((&read[0].as_ref().unwrap().data[..], read[1].is_none()), (&b"x"[..], true));
        for seed in noise::rounds(5_000) {
            let mut reply = whole.clone();
            noise::garble(&mut fastrand::Rng::with_seed(seed), &mut reply);
            assert!(nodes(reply.clone().into(), 2).ok().is_none_or(|read| read.len() == 2));
            assert!(names(reply.clone().into()).ok().is_none_or(|read| read.len() < reply.len()));
        }
    }
}
