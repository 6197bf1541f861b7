//! Splits a stream of RESP2 into replies.
//!
//! The parser of the `redis` crate reads a stream only inside that crate's own connection, which
//! tells nothing of its progress and can't queue by priority. It still parses the one-line replies.

use redis::Value;

/// Redis's own limit on a string.
const LONGEST_STRING: usize = 512 << 20;
const DEEPEST: usize = 16;

#[derive(Debug, PartialEq)]
pub struct NotResp;

/// Holds the parts of a reply that has not all arrived.
#[derive(Default)]
pub struct Decoder {
    /// The open arrays, outermost first, each with its full length.
    arrays: Vec<(Vec<Value>, usize)>,
    /// The open string, with its full length including the line end.
    string: Option<(Vec<u8>, usize)>,
}

impl Decoder {
    /// Takes bytes off `input` until a reply is whole. Without one, it leaves only part of a line.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Value>, NotResp> {
        'elements: while let Some(mut value) = self.element(input)? {
            while let Some((mut values, len)) = self.arrays.pop() {
                values.push(value);
                if values.len() < len {
                    self.arrays.push((values, len));
                    continue 'elements;
                }
                value = Value::Array(values);
            }
            return Ok(Some(value));
        }
        Ok(None)
    }

    /// The next value that holds no others.
    fn element(&mut self, input: &mut &[u8]) -> Result<Option<Value>, NotResp> {
        loop {
            if let Some((mut bytes, len)) = self.string.take() {
                let (part, rest) = input.split_at(input.len().min(len - bytes.len()));
                bytes.extend_from_slice(part);
                *input = rest;
                if bytes.len() < len {
                    self.string = Some((bytes, len));
                    return Ok(None);
                }
                if !bytes.ends_with(b"\r\n") {
                    return Err(NotResp);
                }
                bytes.truncate(len - 2);
                return Ok(Some(Value::BulkString(bytes)));
            }
            if input.first().is_some_and(|kind| !b"$*+-:".contains(kind)) {
                return Err(NotResp);
            }
            let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
                return Ok(None);
            };
            let line;
            (line, *input) = input.split_at(end + 1);
            match line {
                b"$-1\r\n" | b"*-1\r\n" => return Ok(Some(Value::Nil)),
                b"*0\r\n" => return Ok(Some(Value::Array(Vec::new()))),
                [b'$', digits @ .., b'\r', b'\n'] => {
                    let len = length(digits)? + 2;
                    self.string = Some((Vec::with_capacity(len), len));
                }
                [b'*', digits @ .., b'\r', b'\n'] if self.arrays.len() < DEEPEST => {
                    let len = length(digits)?;
                    self.arrays.push((Vec::with_capacity(len.min(1024)), len));
                }
                [b'*', ..] => return Err(NotResp),
                _ => {
                    return redis::parse_redis_value(line)
                        .map(Some)
                        .map_err(|_| NotResp);
                }
            }
        }
    }
}

fn length(digits: &[u8]) -> Result<usize, NotResp> {
    let append = |len: usize, &digit: &u8| {
        (digit.is_ascii_digit()).then(|| len * 10 + usize::from(digit - b'0'))
    };
    let len = (1..=9)
        .contains(&digits.len())
        .then(|| digits.iter().try_fold(0, append));
    len.flatten()
        .filter(|&len| len <= LONGEST_STRING)
        .ok_or(NotResp)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_any(random: &mut fastrand::Rng, depth: u32, out: &mut Vec<u8>) {
        let len = random.usize(..5);
        match random.u32(..if depth < 4 { 4 } else { 2 }) {
            0 => {
                let lines = ["+OK", "-ERR no", "-MOVED 1 a:1", ":-7", "$-1", "*-1"];
                out.extend(format!("{}\r\n", random.choice(lines).unwrap()).bytes());
            }
            1 => {
                out.extend(format!("${len}\r\n").bytes());
                out.extend((0..len).map(|_| random.choice(*b"\r\n$*1\0").unwrap()));
                out.extend(b"\r\n");
            }
            _ => {
                out.extend(format!("*{len}\r\n").bytes());
                (0..len).for_each(|_| write_any(random, depth + 1, out));
            }
        }
    }

    #[test]
    fn replies_in_any_pieces_are_what_the_redis_crate_reads() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut stream, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..2000 {
            let start = stream.len();
            write_any(&mut random, 0, &mut stream);
            expected.push(redis::parse_redis_value(&stream[start..]).unwrap());
        }
        let (mut decoder, mut replies) = (Decoder::default(), Vec::new());
        let (mut start, mut end) = (0, 0);
        while end < stream.len() {
            end = stream.len().min(end + random.usize(1..30));
            let mut input = &stream[start..end];
            while let Some(reply) = decoder.next(&mut input).unwrap() {
                replies.push(reply);
            }
            start = end - input.len();
        }
        assert_eq!(replies, expected);
    }

    #[test]
    fn other_bytes_are_refused() {
        let deep = "*1\r\n".repeat(100);
        let others = [
            "HTTP",
            "\x15\x03",
            "$1\r\nabc",
            "$-2\r\n",
            "$999999999999\r\n",
            "*\r\n",
            ":x\r\n",
            "$1\n",
            &deep,
        ];
        for text in others {
            assert_eq!(
                Decoder::default().next(&mut text.as_bytes()),
                Err(NotResp),
                "{text:?}"
            );
        }
    }
}
