//! Reads `recording.txt`.

use testkit::Server;

pub type Command = Vec<Vec<u8>>;

/// The commands under `[step]`.
pub fn recorded(step: &str) -> Vec<Command> {
    let heading = format!("[{step}]");
    let lines = include_str!("recording.txt").lines();
    let section = lines.skip_while(|line| *line != heading).skip(1);
    let commands: Vec<_> = section.take_while(|line| !line.is_empty()).collect();
    assert!(!commands.is_empty(), "{step} was not recorded");
    commands.into_iter().map(parse).collect()
}

pub fn replay(server: &Server, step: &str) {
    let mut redis = server.connect().unwrap();
    for command in recorded(step) {
        redis::Cmd::new().arg(command).exec(&mut redis).unwrap();
    }
}

/// Undoes the quoting of `MONITOR`.
fn parse(line: &str) -> Command {
    let (mut bytes, mut command) = (line.bytes(), Command::new());
    while bytes.any(|byte| byte == b'"') {
        let (mut next, mut argument) = (|| bytes.next().unwrap(), Vec::new());
        loop {
            argument.push(match next() {
                b'"' => break,
                b'\\' => match next() {
                    b'x' => {
                        u8::from_str_radix(str::from_utf8(&[next(), next()]).unwrap(), 16).unwrap()
                    }
                    b'a' => 7,
                    b'b' => 8,
                    b't' => b'\t',
                    b'n' => b'\n',
                    b'r' => b'\r',
                    quoted => quoted,
                },
                byte => byte,
            });
        }
        command.push(argument);
    }
    command
}
